"""A run's folder: its format, what it was started with, and whether it may be resumed."""

import functools
import hashlib
import json
import os
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import yaml

from cort_jax.config import Config, load_config
from cort_jax.config_files import read_settings
from cort_jax.data.writers import replacing, write_jsonl
from cort_jax.errors import UserError
from cort_jax.models.families import read_json, read_spec
from cort_jax.models.hub import ModelFiles, Weights, copy_model_files, open_weights
from cort_jax.models.spec import Spec
from cort_jax.reports.verdict import best_step, comparable
from cort_jax.rollouts.rollout import Example
from cort_jax.runs import hosts
from cort_jax.runs.checkpoints import Checkpoints
from cort_jax.runs.logs import read_log
from cort_jax.runs.prompting import Shared
from cort_jax.runs.storage import Storage, is_remote
from cort_jax.runs.stored_settings import completed
from cort_jax.section import parse_section
from cort_jax.terminal import say, warn

StepChoice: TypeAlias = int | Literal["best"] | None

FORMAT_VERSION = 1
_RENDERING = 4  # raised when the same rows and settings come to give other tokens
_RENDERED_ANEW = (
    "an earlier release turned these rows into other tokens. Further steps use those that `cort check` shows."
)
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_MARKS = re.compile(r"'(label|weight|loss|loss_mask)': ")
_ENTRIES = (
    "config.yaml base checkpoints metrics.jsonl eval.jsonl samples.jsonl eval_samples tensorboard "
    "reference.jsonl responses settings.jsonl holdout.json"
)


class Stretch(NamedTuple):
    """Steps that had one config, from the step after `start`."""

    start: int
    config: Config
    # Whether it took up the rows where the stretch before left them. Early releases did not.
    continues_rows: bool


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.storage = Storage(path)
        self.home, self.path = self.storage.home, self.storage.local
        self.checkpoints = Checkpoints(self.home / "checkpoints")
        self.base = self.path / "base"  # the model's configs and tokenizer, so that the run stands alone
        self.reference = self.path / "reference.jsonl"
        self._settings = self.path / "settings.jsonl"  # which steps had which config, if it has changed
        self._manifest_path, self._config = self.path / "run.json", self.path / "config.yaml"
        self._unrecorded: tuple[Config, dict[str, Any]] | None = None

    def is_run(self) -> bool:
        return self._manifest_path.is_file()

    @functools.cached_property
    def started(self) -> datetime:
        """When the run began. Its prompts keep that date, so that it resumes on a later day."""
        found = hosts.gather(lambda: self.manifest()["started"] if self.is_run() else None)
        if len(set(found)) > 1:
            raise UserError(
                f"The hosts see different runs in {self.home}. Put it on storage that they share."
            )
        return datetime.fromisoformat(found[0] or hosts.gather(datetime.now().isoformat)[0])

    def config(self, overrides: Sequence[str] = ()) -> Config:
        self.manifest()
        return load_config(completed(read_settings(self._config)), overrides, where=str(self._config))

    def from_python(self) -> dict[str, list[str]]:
        """The names of what `train` was given beside the config, by its argument."""
        manifest = self.manifest()
        # Format 1 began with only the number of reward functions.
        unnamed = {"reward_functions": ["a function"] * manifest.get("python_rewards", 0)}
        return manifest.get("from_python", unnamed)

    def had_held_out_rows(self) -> bool:
        return bool(self.config().data.eval or self.from_python().get("eval_rows"))

    def shared_by_rows(self) -> Shared | None:
        """None if an earlier release made the run."""
        stored = self.manifest().get("shared_by_rows")
        return None if stored is None else parse_section(Shared, stored, where=str(self._manifest_path))

    def hub_name(self) -> str | None:
        """The starting model's name on the Hub. None if it is a folder."""
        name = self.config().model.name
        is_folder = self.manifest().get("model_is_folder", Path(name).expanduser().is_dir())
        return name if _HUB_NAME.fullmatch(name) and not is_folder else None

    def saved_step(self, step: StepChoice = None) -> int:
        """`step` if it has a checkpoint, or the best or (by default) the newest step that has one."""
        self.manifest()
        steps = self.checkpoints.steps()
        if not steps:
            raise UserError(f"{self.home} has no checkpoint yet. Train it to run.save_every steps first.")
        if step == "best":
            return self.best_of(steps)
        if step is not None and step not in steps:
            raise UserError(f"{self.home} has no checkpoint of step {step!r}. Choose from {steps}, or best.")
        return steps[-1] if step is None else step

    def best_of(self, steps: Sequence[int]) -> int:
        """The one that `verdict.best_step` chooses, which is printed."""
        lines = comparable(read_log(self.path / "eval.jsonl"))
        rewards = {line["step"]: line["reward"] for line in lines if line.get("reward") is not None}
        if not (scored := [step for step in steps if step and step in rewards]):
            raise UserError(
                f"{self.home} has no held-out reward for any of the steps {list(steps)}, so none is known to "
                "be best. Name one, or train with data.eval or data.holdout."
            )
        if (best := best_step(lines, scored)) is None:
            raise UserError(
                f"{self.home} has no best step: at each of {scored}, its answers were worse than the "
                "starting model's. `cort report` says how. To use one all the same, name it."
            )
        say(
            f"Step {best} of {self.home} is the best, with a held-out reward of {rewards[best]:.3f}.",
            sys.stderr,
        )
        if rewards.get(0, rewards[best]) > rewards[best]:
            warn(f"The starting model did better than step {best}, with {rewards[0]:.3f}.")
        return best

    def open(
        self,
        config: Config,
        files: ModelFiles,
        examples: Sequence[Example],
        from_python: Mapping[str, list[str]],
        optimizer: dict[str, str],
    ) -> tuple[int, dict[str, str]]:
        """Starts the run, or checks that it may resume. Returns the steps saved, and the changed settings.

        `from_python` names what `train` was given beside the config, by its argument. `optimizer` has a
        `name` and, if it came from Python, a hash of its `formula`.
        """
        manifest = {"format": FORMAT_VERSION, "started": self.started.isoformat(), **_fingerprints(examples)}
        manifest |= {"python_rewards": len(from_python["reward_functions"]), "from_python": from_python}
        manifest["optimizer"] = optimizer
        manifest["shared_by_rows"] = Shared.by([each.row for each in examples]).model_dump(mode="json")
        manifest["model_is_folder"] = Path(config.model.name).expanduser().is_dir()
        if files.folder.resolve() == self.base.resolve():
            raise UserError(f"{files.name} holds no weights. Set model.name to a model, or an exported run.")
        taken = [] if self.is_run() else [name for name in _ENTRIES.split() if (self.home / name).exists()]
        if taken:
            raise UserError(f"{self.home} is not a run, but holds {taken[0]}. Set run.dir to a new folder.")
        own = [manifest, config.model_dump(mode="json", exclude={"parallel": {"process"}})]
        if len(set(hosts.gather(lambda: json.dumps(own)))) > 1:
            raise UserError("The hosts differ in their config or training data. Give each the same files.")
        hosts.gather(self.storage.claim)
        stored = self.manifest() if self.is_run() else {}
        changes: dict[str, str] = {}
        if done := max(self.checkpoints.steps(), default=0):
            before = self.config()
            changes = changed_settings(before, config)
            fixed = [changes[key] for key in ("objective", "run.seed", "data.shuffle") if key in changes]
            if bool(before.data.weights) != bool(config.data.weights):  # the rows would have another order
                fixed.append("data.train has gained or lost its sources' weights")
            if before.lora.adapter != config.lora.adapter:
                fixed += [change for key, change in changes.items() if key.startswith("lora.")]
            if "model.quantize" in changes:
                fixed.append(changes["model.quantize"])
            if replace(files.spec, lora=None, quantize=None) != read_spec(self.base):
                fixed.append(changes.get("model.name", f"the config.json of {files.name} has changed"))
            if _only_rendering_differs(stored, manifest, before, config, examples):
                warn(f"{self.home}: {_RENDERED_ANEW}")
            elif stored["rows"] != manifest["rows"]:
                fixed.append(f"it had {stored['rows']:,} training rows, and there are now {len(examples):,}")
            elif stored["prompts"] != manifest["prompts"]:
                fixed.append("the training prompts differ, or their responses (see data.train and `prompt`)")
            elif differing := [name for name, _ in stored["columns"].items() ^ manifest["columns"].items()]:
                fixed.append(f"the training rows differ in {', '.join(sorted(set(differing)))}")
            if fixed:
                raise UserError(
                    f"{self.home} holds another run: {'; '.join(fixed)}. Set run.dir to a new folder."
                )
            _check_optimizer(self.home, stored.get("optimizer", {"name": "optim.kind=adamw"}), optimizer)
            self._unrecorded = config, manifest | {"saved": True}
        else:
            self._refuse_if_checkpoints_are_gone(stored)
            self._start(config, files, manifest | {"saved": False})
        return done, changes

    def logged_steps(self, log: str = "metrics") -> list[int]:
        return [line["step"] for line in read_log(self.path / f"{log}.jsonl")]

    def record_settings(self, step: int) -> None:
        """Call it before logging a step. A resumed run's settings are stored only once they have made one."""
        if self._unrecorded is None:
            return
        (config, manifest), self._unrecorded = self._unrecorded, None
        stored = self._settings_records()
        kept = [record for record in stored if record["first_step"] < step]  # later steps are taken again
        if changes := changed_settings(load_config(completed(kept[-1]["config"])), config):
            kept.append(_settings_record(step, config, changes))
        if kept != stored:
            write_jsonl(self._settings, kept)
        self._write(config, manifest)

    def stretches(self, config: Config, done: int) -> list[Stretch]:
        """The configs of the first `done` steps, and then `config`, with which the run goes on."""
        records = [record for record in self._settings_records() if record["first_step"] <= done]
        earlier = [
            Stretch(each["first_step"] - 1, load_config(completed(each["config"])), "continues_rows" in each)
            for each in records
        ]
        return [*earlier, Stretch(done, config, True)]

    def _settings_records(self) -> list[dict[str, Any]]:
        return read_log(self._settings) or [_settings_record(1, self.config(), {})]

    def finish_save(self, *, wait: bool) -> None:
        """`Checkpoints.finish`, which also notes that the run has had a checkpoint."""
        if self.checkpoints.finish(wait=wait) and not (manifest := self.manifest()).get("saved"):
            write_jsonl(self._manifest_path, [manifest | {"saved": True}])

    @contextmanager
    def open_weights(self, model: str, spec: Spec) -> Iterator[Weights]:
        """Refuses starting weights other than the first that the run saw."""
        path = self.base / "weights.json"
        with open_weights(model, spec) as weights:
            if not path.exists():
                write_jsonl(path, [{"fingerprint": weights.fingerprint}])
            stored = read_json(path).get("fingerprint")
            if weights.without_adapter and stored == weights.without_adapter.fingerprint:
                weights = weights.without_adapter  # the run began before its folder's adapter was read
            if stored != weights.fingerprint:
                raise UserError(
                    f"The weights of {model} are not those that {self.home} began with. "
                    "Put those back, or start a new run."
                )
            yield weights

    def _refuse_if_checkpoints_are_gone(self, manifest: dict[str, Any]) -> None:
        """A run that ended before its first checkpoint may start again, though that erases its logs."""
        if not (last := max(self.logged_steps(), default=0)):
            return
        if (saved := manifest.get("saved")) is None:  # an earlier release made the folder
            run = self.config().run
            saved = last >= min(run.steps, run.save_every)
        if saved:
            raise UserError(
                f"{self.home} has the logs of {last:,} steps, but its checkpoints are gone, and starting "
                "again would erase those logs. Put checkpoints/ back, or set run.dir to a new folder."
            )

    def _start(self, config: Config, files: ModelFiles, manifest: dict[str, Any]) -> None:
        self._write(config, manifest)
        # An earlier start may have left another model's files, such as its chat template.
        shutil.rmtree(self.base, ignore_errors=True)
        self.reference.unlink(missing_ok=True)
        self._settings.unlink(missing_ok=True)
        copy_model_files(files, self.base)
        if template := config.prompt.template_file_text():  # it becomes the model's own, in exports too
            (self.base / "chat_template.jinja").write_text(template, "utf-8")

    def _write(self, config: Config, manifest: dict[str, Any]) -> None:
        write_jsonl(self._manifest_path, [manifest])
        with replacing(self._config) as file:
            yaml.safe_dump(config.model_dump(mode="json"), file, sort_keys=False, allow_unicode=True)

    def manifest(self) -> dict[str, Any]:
        """`run.json`. `rows` counts the training rows, `columns` has a hash of each of their columns, and
        `python_rewards` counts the reward functions that came from Python."""
        try:
            manifest = json.loads(self._manifest_path.read_bytes())
        except (OSError, ValueError):
            raise UserError(
                f"{self.home} is not a run: it has no readable run.json. Give a run.dir."
            ) from None
        if manifest.get("format") != FORMAT_VERSION:
            raise UserError(
                f"{self.home} has format {manifest.get('format')}, and this release reads {FORMAT_VERSION}. "
                "Upgrade cort_jax."
            )
        return manifest


def names_a_folder(path: str) -> bool:
    """Tells a run from a config, where a command takes either."""
    return is_remote(path) or os.path.isdir(os.path.expanduser(path))  # noqa: PTH111, PTH112 (these never raise)


def _check_optimizer(home: Path, before: dict[str, str], now: dict[str, str]) -> None:
    if before["name"] != now["name"]:
        raise UserError(
            f"{home} was trained with {before['name']}, and now has {now['name']}. Give it the same "
            "optimiser again. To change it, export the run and train that model in a new run.dir."
        )
    if before != now:  # a new learning rate is a usual reason, so this is no error
        warn(
            f"{home}: `optimizer` has other settings or another formula than last time, or Optax or JAX has "
            "changed. Its state has the same form, so it resumes from the saved one."
        )


def _settings_record(step: int, config: Config, changes: dict[str, str]) -> dict[str, Any]:
    record = {"first_step": step, "changes": [*changes.values()], "continues_rows": True}
    return record | {"config": config.model_dump(mode="json")}


def _fingerprints(examples: Sequence[Example]) -> dict[str, Any]:
    """Hashes of the tokens and of each column, so that a refusal can say what differs."""
    prompts, columns = hashlib.sha256(), defaultdict[str, Any](hashlib.sha256)
    for example in examples:
        prompts.update("".join(map(repr, (example.prompt.sampled, *example.targets))).encode())
        for name, value in example.row.columns.items():
            text = json.dumps(value, skipkeys=True, default=lambda other: type(other).__name__)
            columns[str(name)].update(f"{text}\n".encode())
    return {
        "rows": len(examples),
        "prompts": prompts.hexdigest(),
        "rendering": _RENDERING,
        "columns": {name: digest.hexdigest()[:16] for name, digest in columns.items()},
    }


def _only_rendering_differs(
    stored: dict[str, Any], now: dict[str, Any], old: Config, new: Config, examples: Sequence[Example]
) -> bool:
    differing = {key for key in ("rendering", "rows", "prompts", "columns") if stored.get(key) != now[key]}
    if (old.prompt, old.data.columns) != (new.prompt, new.data.columns):
        return False
    # Before rendering 4, SFT also trained on rows and turns that are marked as not to be learned.
    had_unwanted = new.objective == "sft" and stored.get("rendering", 0) < 4 and now["rows"] < stored["rows"]
    if had_unwanted and (old.data.train, old.data.turns) == (new.data.train, new.data.turns):
        has_marks = any(_MARKS.search(repr(dict(each.row.columns))) for each in examples)
        return has_marks and now["columns"].keys() <= stored["columns"].keys()
    return differing == {"rendering", "prompts"}


def changed_settings(old: Config, new: Config) -> dict[str, str]:
    before, after = dict(flat_settings(old)), flat_settings(new)
    return {key: f"{key} was {before[key]} and is now {now}" for key, now in after if before[key] != now}


def flat_settings(config: Config) -> Iterator[tuple[str, Any]]:
    for section, settings in config.model_dump(mode="json").items():
        for key, value in (settings if isinstance(settings, dict) else {"": settings}).items():
            yield f"{section}.{key}".rstrip("."), value
