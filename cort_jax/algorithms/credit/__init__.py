"""Credit rules, one to a file, and the config's `credit` section, which is made from their settings."""

import importlib
from typing import Any, Literal

from pydantic import Field, create_model, model_validator

from cort_jax.algorithms.credit.base import CreditRule
from cort_jax.algorithms.credit.composed import ComposedCredit, Terms
from cort_jax.errors import UserError
from cort_jax.section import Section

# To add a rule, write a file in this folder that defines `Credit`, and add the file's name here.
_KINDS = ("uniform", "cort", "splice", "mrtpo", "distill", "function")

RULES: dict[str, type[CreditRule]] = {
    kind: importlib.import_module(f"{__name__}.{kind}").Credit for kind in _KINDS
}

_SUMMARIES = " ".join(f"`{kind}`: {(rule.__doc__ or '').splitlines()[0]}" for kind, rule in RULES.items())
_AUTO = "`auto`: [a recipe](credit.md#the-default-recipe) that suits the reward."
_BASE = "A rule that runs before your `function`, which finds its advantages in `rollout.credit`."
_SECTIONS: list[type[Section]] = [Terms, *RULES.values()]
_FIELDS: dict[str, Any] = {
    "kind": (Literal[("auto", *_KINDS)], Field(default="auto", description=f"{_AUTO} {_SUMMARIES}")),
    "base": (Literal[_KINDS[:-1]] | None, Field(default=None, description=_BASE)),
    **{
        name: (field.annotation, field)
        for section in _SECTIONS
        for name, field in section.model_fields.items()
    },
}
_Keys: Any = create_model("_Keys", __base__=Section, **_FIELDS)


class CreditConfig(_Keys):
    @model_validator(mode="before")
    @classmethod
    def _function_implies_its_kind(cls, given: Any) -> Any:
        return {"kind": "function"} | given if isinstance(given, dict) and given.get("function") else given

    def rule(self, kind: str | None = None) -> Any:
        """The rule that this section names, or that of another `kind`, with its settings."""
        rule = RULES[kind or self.kind]
        return rule(**self.model_dump(include=set(rule.model_fields)))

    @property
    def built_in(self) -> str:
        """The kind of the rule that reads the rewards: the function's `base`, if it has one."""
        return self.base or self.kind

    def defaults_for(self, steps: int) -> dict[str, Any]:
        """The built-in rule's defaults that follow the run's length. `auto` chooses no rule that has any."""
        return RULES.get(self.built_in, CreditRule).defaults_for(steps)

    def composed(self) -> ComposedCredit:
        """The whole section as one rule. `auto` must have been resolved."""
        if self.base and self.kind != "function":
            raise UserError(
                f"credit.base={self.base} is for a credit function to build on, and there is none. "
                f"Set credit.function, or credit.kind={self.base} in place of credit.base."
            )
        base = self.rule(self.base) if self.base else None
        return ComposedCredit(self.rule(), base, Terms(**self.model_dump(include=set(Terms.model_fields))))
