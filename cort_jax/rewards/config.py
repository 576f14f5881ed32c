"""The config's `reward` section."""

from typing import Any, Literal

from pydantic import field_validator

from cort_jax.section import Section


class RewardConfig(Section):
    """How responses are scored."""

    kind: Literal["rubric", "function"] = "rubric"
    """`rubric` checks each row's criteria; `function` sums your own Python functions."""

    aggregate: Literal["csr", "aon"] = "csr"
    """Rubrics: `csr` is the weighted share of criteria met; `aon` is 1 only if all are met."""

    loose: bool = False
    """Rubrics: IFEval's loose mode, which forgives a first line, a last line and asterisks."""

    clip: bool = True
    """Rubrics: keep CSR within [0, 1]. Turn it off so that heavily penalised responses keep an order."""

    functions: tuple[str, ...] = ()
    """Functions with TRL's signature, each as `file.py:name` or `module:name`."""

    @field_validator("functions", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value
