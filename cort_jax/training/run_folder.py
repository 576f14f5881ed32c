"""A run's folder: its format, what it was started with, and whether it may be resumed."""

import functools
import hashlib
import json
import shutil
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from cort_jax.data.writers import check_output, write_jsonl
from cort_jax.errors import UserError
from cort_jax.models.hub import ModelFiles, copy_model_files
from cort_jax.training.checkpoints import Checkpoints
from cort_jax.training.config import Config, load_config
from cort_jax.training.policy import Example

FORMAT_VERSION = 1
_ENTRIES = (
    "config.yaml base checkpoints metrics.jsonl eval.jsonl samples.jsonl eval_samples tensorboard "
    "reference.jsonl"
)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.base = self.path / "base"  # the model's configs and tokenizer, so that the run stands alone
        self.reference = self.path / "reference.jsonl"
        self._manifest, self._config = self.path / "run.json", self.path / "config.yaml"

    def is_run(self) -> bool:
        return self._manifest.is_file()

    @functools.cached_property
    def started(self) -> datetime:
        """When the run began. Its prompts keep that date, so that it resumes on a later day."""
        return datetime.fromisoformat(self._read_manifest()["started"]) if self.is_run() else datetime.now()

    def config(self, overrides: Sequence[str] = ()) -> Config:
        self._read_manifest()
        return load_config(self._config, overrides)

    def saved_step(self, step: int | None = None) -> int:
        """`step` if it has a checkpoint, or the newest that has one."""
        self._read_manifest()
        steps = self.checkpoints.steps()
        if not steps:
            raise UserError(f"{self.path} has no checkpoint yet. Train it to run.save_every steps first.")
        if step is not None and step not in steps:
            raise UserError(f"{self.path} has no checkpoint of step {step}. Choose from {steps}.")
        return steps[-1] if step is None else step

    def open(self, config: Config, files: ModelFiles, examples: Sequence[Example]) -> tuple[int, list[str]]:
        """Starts or resumes the run. Returns the steps already taken, and the settings that have changed."""
        check_output(self._manifest)
        prompts = hashlib.sha256()
        for example in examples:
            prompts.update("".join(map(repr, (example.prompt.sampled, *example.targets))).encode())
        manifest = {
            "format": FORMAT_VERSION,
            "started": self.started.isoformat(),
            "prompts": prompts.hexdigest(),
        }
        if files.folder.resolve() == self.base.resolve():
            raise UserError(f"{files.name} holds no weights. Set model.name to a model, or an exported run.")
        done = 0
        changes: dict[str, str] = {}
        if not self.is_run():
            if taken := [name for name in _ENTRIES.split() if (self.path / name).exists()]:
                raise UserError(
                    f"{self.path} is not a run, but holds {taken[0]}. Set run.dir to a new folder."
                )
        elif (stored := self._read_manifest()) and (done := max(self.checkpoints.steps(), default=0)):
            changes = _changes(self.config(), config)
            fixed = [changes[key] for key in ("objective", "model.name", "run.seed") if key in changes]
            if stored["prompts"] != manifest["prompts"]:
                fixed.append("the training prompts differ, or their responses (see data.train and `prompt`)")
            if fixed:
                raise UserError(
                    f"{self.path} holds another run: {'; '.join(fixed)}. Set run.dir to a new folder."
                )
        write_jsonl(self._manifest, [manifest])
        partial = self._config.with_suffix(".partial")
        partial.write_text(
            yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True), "utf-8"
        )
        partial.replace(self._config)
        if not done:
            # An earlier start may have left another model's files, such as its chat template.
            shutil.rmtree(self.base, ignore_errors=True)
            self.reference.unlink(missing_ok=True)
            copy_model_files(files, self.base)
            if config.prompt.has_template_file:  # it becomes the model's own, in exports too
                template = Path(config.prompt.chat_template).expanduser().read_text("utf-8-sig")
                (self.base / "chat_template.jinja").write_text(template, "utf-8")
        return done, list(changes.values())

    def _read_manifest(self) -> dict[str, Any]:
        try:
            manifest = json.loads(self._manifest.read_bytes())
        except (OSError, ValueError):
            raise UserError(
                f"{self.path} is not a run: it has no readable run.json. Give a run.dir."
            ) from None
        if manifest.get("format") != FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format {manifest.get('format')}, and this release reads {FORMAT_VERSION}. "
                "Upgrade cort_jax."
            )
        return manifest


def _changes(old: Config, new: Config) -> dict[str, str]:
    before, after = (
        {
            f"{section}.{key}".rstrip("."): value
            for section, settings in config.model_dump(mode="json").items()
            for key, value in (settings if isinstance(settings, dict) else {"": settings}).items()
        }
        for config in (old, new)
    )
    return {
        key: f"{key} was {before[key]} and is now {value}"
        for key, value in after.items()
        if before[key] != value
    }
