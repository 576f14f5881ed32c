"""Runs a pipeline's stages in a folder, and like `make` redoes only those whose inputs have changed."""

import hashlib
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, ValidationError, create_model
from pydantic_core import to_jsonable_python

from cort_jax.data.fields import as_prompt
from cort_jax.data.readers import read_records
from cort_jax.data.writers import check_output, write_jsonl
from cort_jax.errors import UserError, suggest

FORMAT_VERSION = 1

Record: TypeAlias = dict[str, Any]


def _check_prompt(value: Any) -> None:
    if as_prompt("prompt", value) is None:
        raise ValueError("it is empty")


PromptField = Annotated[Any, AfterValidator(_check_prompt)]


@dataclass(frozen=True)
class Stage:
    """`run` takes the stage's fingerprint and returns the records of `NAME.jsonl`.

    The fingerprint covers `settings` and the files of the stages that it `reads`. `products` names the
    other paths that a record stands for; the stage runs again if one is gone.
    """

    name: str
    run: Callable[[str], Sequence[Record]]
    settings: Any
    reads: Sequence[str] = ()
    products: Callable[[Record], Sequence[str]] | None = None


class PipelineFolder:
    def __init__(self, path: str | Path, kind: str) -> None:
        self.path, self._kind = Path(path).expanduser(), kind
        self._manifest = check_output(self.path / "pipeline.json")
        self._done: dict[str, dict[str, str]] = {}
        if self._manifest.exists():
            self._done = self._read_manifest()
        elif self.path.is_dir() and any(self.path.iterdir()):
            raise UserError(f"{self.path} holds other files. Set `dir` to a new folder.")

    def file(self, stage: str) -> Path:
        return self.path / f"{stage}.jsonl"

    def records(self, stage: str, **needs: Any) -> list[Record]:
        """People edit these files, so `needs` gives the fields and types of a row that is not dropped."""
        fields: dict[str, Any] = {name: (kind, ...) for name, kind in needs.items()}
        shape, records = create_model("Row", **fields), []
        for place, record in read_records(self.file(stage)):
            try:
                if not record.get("dropped"):
                    shape.model_validate(record, strict=True)
            except ValidationError as error:
                problem = error.errors()[0]
                raise UserError(
                    f"{place}: `{'.'.join(map(str, problem['loc']))}` does not fit ({problem['msg']}). "
                    "Mend the row, or delete the file to have it written again."
                ) from None
            records.append(record)
        return records

    def kept(self, stage: str, **needs: Any) -> list[Record]:
        """`records`, without those that are dropped."""
        return [record for record in self.records(stage, **needs) if not record.get("dropped")]

    def start(self) -> None:
        """Marks the folder as this pipeline's. It comes before anything else is written there."""
        write_jsonl(
            self._manifest, [{"format": FORMAT_VERSION, "pipeline": self._kind, "stages": self._done}]
        )

    def run(self, stages: Sequence[Stage], only: str | None, say: Callable[[str], None]) -> None:
        """Brings every stage up to date, or `only` that one if those before it are."""
        names = [stage.name for stage in stages]
        if only is not None and only not in names:
            raise UserError(f"There is no stage '{only}'. {suggest(only, names)}")
        needed = {only} if only else set(names)
        for stage in reversed(stages):
            needed.update(stage.reads if stage.name in needed else ())
        for stage in (stage for stage in stages if stage.name in needed):
            inputs = [(self._done[name]["inputs"], _digest(self.file(name))) for name in stage.reads]
            fingerprint = fingerprint_of([stage.settings, inputs])
            if self._done.get(stage.name, {}).get("inputs") == fingerprint and self._is_whole(stage):
                say(f"{stage.name}: already done.")
                continue
            if only not in (None, stage.name):
                raise UserError(
                    f"The stage '{stage.name}' has not run with these settings, and '{only}' needs it. "
                    "Run it first, or leave out --stage."
                )
            self._set_edits_aside(stage.name, say)
            say(f"{stage.name}: running.")
            write_jsonl(self.file(stage.name), stage.run(fingerprint))
            self._done[stage.name] = {"inputs": fingerprint, "output": _digest(self.file(stage.name))}
            self.start()

    def _is_whole(self, stage: Stage) -> bool:
        return self.file(stage.name).exists() and (
            stage.products is None
            or all(
                (self.path / name).exists()
                for each in self.records(stage.name)
                for name in stage.products(each)
            )
        )

    def _set_edits_aside(self, name: str, say: Callable[[str], None]) -> None:
        path, old = self.file(name), self._done.pop(name, None)
        if old and path.exists() and _digest(path) != old["output"]:
            free = (self.file(f"{name}.edited-{number}") for number in itertools.count(1))
            kept = path.rename(next(other for other in free if not other.exists()))
            say(f"{path} was edited, and its inputs have changed. Your version is now {kept}.")
        self.start()

    def _read_manifest(self) -> dict[str, dict[str, str]]:
        manifest = next(read_records(self._manifest), ("", {}))[1]
        if manifest.get("pipeline") != self._kind:
            raise UserError(f"{self.path} is not a folder of `cort {self._kind}`. Set `dir` to a new folder.")
        if manifest.get("format") != FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format {manifest.get('format')}, and this release reads {FORMAT_VERSION}. "
                "Upgrade cort_jax."
            )
        return manifest["stages"]


def fingerprint_of(value: Any) -> str:
    return hashlib.sha256(
        json.dumps(to_jsonable_python(value, fallback=str), sort_keys=True).encode()
    ).hexdigest()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
