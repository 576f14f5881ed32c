"""`cort c2`: the stages in order, and the reward model that they leave."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from cort_jax.algorithms.config import ModelConfig
from cort_jax.config_files import ConfigSource, read_config
from cort_jax.data.config import DataConfig
from cort_jax.data.imitation import replies_to_learn
from cort_jax.data.sources import load_rows
from cort_jax.data.writers import write_jsonl
from cort_jax.errors import UserError
from cort_jax.judges.cache import CACHE_FILE
from cort_jax.judges.chat import Chat
from cort_jax.judges.config import ChatConfig
from cort_jax.judges.local import LocalBackend
from cort_jax.judges.pairwise import PairPrompts
from cort_jax.judges.reward_model import CARD, PROMPTS, Card, locate, open_chat, open_judges
from cort_jax.recipes.c2 import evaluation, training
from cort_jax.recipes.c2.config import C2Config
from cort_jax.recipes.c2.demonstrations import demonstrations
from cort_jax.recipes.c2.pairs import PAIR, WITH_RUBRICS, fitting, read_pairs
from cort_jax.recipes.c2.synthesis import synthesize
from cort_jax.recipes.stages import PipelineFolder, Record, Stage
from cort_jax.runs.export import export
from cort_jax.runs.logs import read_log
from cort_jax.runs.progress import Progress
from cort_jax.training.train import train


def c2(config: ConfigSource, *, overrides: Sequence[str] = (), stage: str | None = None) -> Path:
    """Runs or resumes the pipeline and returns its folder, which `RewardModel` opens.

    Args:
        config: The path of a YAML config, or the same as a dict.
        overrides: Settings such as `["ablation.critical_verifier=false"]`.
        stage: Runs only this stage.
    """
    settings = read_config(C2Config, config, overrides)
    with Progress() as progress:
        pipeline = _Pipeline(settings, progress)
        folder = pipeline.folder
        folder.start()
        folder.run(pipeline.stages(), stage, progress.say)
        if stage in (None, "evaluate") and settings.data.eval:
            progress.say(evaluation.table(folder.records("evaluate")))
        if stage in (None, "reward_model"):
            progress.say(
                f"The reward model is in {folder.path}. To use it: cort prefer PAIRS --model {folder.path}"
            )
    return folder.path


class _Pipeline:
    """Checks all input at once. Each stage's method returns the records of its file."""

    def __init__(self, config: C2Config, progress: Progress) -> None:
        self._config, self._progress = config, progress
        self.folder = PipelineFolder(config.dir, "c2")
        self._prompts = PairPrompts(config.prompts, config.system)
        self._training = {
            name: training.training_config(config, name) for name in ("cold_start", "generator", "verifier")
        }
        self._cache = str(self.folder.path / CACHE_FILE)
        progress.doing("reading the data")
        pairs = read_pairs(config, config.data.train, progress.say)
        held_out = {
            name: read_pairs(config, source, progress.say, held_out=True)
            for name, source in config.data.eval.items()
        }
        given = load_rows(config.cold_start.data) if config.cold_start.data else []
        own, left_out = replies_to_learn(given, all_turns=False)
        for sort, count in left_out.items():
            progress.say(f"Left out of the cold start: {count:,} {sort}.")
        self._own_demonstrations = [{"prompt": row.prompt, "response": row.responses[0]} for row in own]
        self._has_cold_start = bool(config.cold_start.pairs or self._own_demonstrations)

        progress.doing("downloading or reading the tokenizer")
        backend = LocalBackend(
            ChatConfig(model=config.model.name, chat_template_args=config.chat_template_args), config.engine
        )
        backend.refuse_thinking()
        self._version = backend.version
        reply_tokens = max(
            config.synthesis.analysis_tokens, self._training["verifier"].rollout.max_new_tokens
        )
        pairs, *sets = (
            fitting(config, each, backend, self._prompts, reply_tokens, progress.say)
            for each in (pairs, *held_out.values())
        )
        self._held_out = dict(zip(held_out, sets, strict=True))
        self._cold_pairs, self._pairs = pairs[: config.cold_start.pairs], pairs[config.cold_start.pairs :]
        if not self._pairs:
            raise UserError(f"cold_start.pairs sets all {len(pairs):,} training pairs aside. Lower it.")

    def stages(self) -> list[Stage]:
        config, ablation = self._config, self._config.ablation
        learned = {name: training.what_is_learned(settings) for name, settings in self._training.items()}
        templates = {name: template.source for name, template in self._prompts.templates.items()}
        model = [self._version, config.system, config.chat_template_args, config.seed, templates]
        start = ["cold_start"] * self._has_cold_start
        verifier = "verifier" if ablation.critical_verifier else "grpo_judge"
        trained = [*start, *["generator"] * ablation.trained_generator, verifier]
        cold_rows = [self._cold_pairs, self._own_demonstrations]

        def training_stage(name: str, settings: Any, reads: list[str]) -> Stage:
            return Stage(name, getattr(self, f"_{name}"), settings, reads, lambda record: [record["model"]])

        plan = [
            Stage("pairs", lambda _: self._pairs, self._pairs),
            training_stage("cold_start", [model, learned["cold_start"], cold_rows], []),
            Stage("synthesis", self._synthesis, [model, config.synthesis], ["pairs", *start]),
            training_stage(
                "generator", [learned["generator"], config.generator.held_out], ["synthesis", *start]
            ),
            training_stage(
                "verifier", [learned["verifier"], ablation.misleading_rubrics], ["synthesis", *start]
            ),
            training_stage("grpo_judge", [model, learned["verifier"]], ["pairs", *start]),
            Stage(
                "reward_model",
                self._reward_model,
                [model, config.synthesis, ablation],
                trained,
                lambda _: [CARD, PROMPTS],
            ),
            Stage("evaluate", self._evaluate, self._held_out, ["grpo_judge", "reward_model"]),
        ]
        wanted = {"pairs", "reward_model", *trained, *(("grpo_judge", "evaluate") if self._held_out else ())}
        wanted |= {"synthesis"} if wanted & {"generator", "verifier"} else set()
        return [stage for stage in plan if stage.name in wanted]

    def _cold_start(self, fingerprint: str) -> list[Record]:
        rows = demonstrations(self._cold_pairs, self._prompts, self._config.seed) + self._own_demonstrations
        return self._train("cold_start", fingerprint, self._config.model.name, rows)

    def _synthesis(self, _: str) -> list[Record]:
        chat, config = self._chat(self._start()), self._config
        pairs = self.folder.kept("pairs", **PAIR)
        records = synthesize(chat, self._prompts, pairs, config.synthesis, config.seed)
        self._progress.usage([chat])
        found = sum(bool(record["helpful"]) for record in records)
        self._progress.say(f"{found:,} of {len(records):,} pairs have a helpful and a misleading rubric.")
        return records

    def _generator(self, fingerprint: str) -> list[Record]:
        records = self.folder.kept("synthesis", **WITH_RUBRICS)
        rows, held_out = training.generator_rows(records, self._prompts, self._config)
        return self._train("generator", fingerprint, self._start(), rows, held_out)

    def _verifier(self, fingerprint: str) -> list[Record]:
        records = self.folder.kept("synthesis", **WITH_RUBRICS)
        misleading = self._config.ablation.misleading_rubrics
        rows = training.plain_rows(records, self._prompts)
        rows += training.rubric_rows(records, self._prompts, misleading=misleading)
        return self._train("verifier", fingerprint, self._start(), rows)

    def _grpo_judge(self, fingerprint: str) -> list[Record]:
        rows = training.plain_rows(self.folder.kept("pairs", **PAIR), self._prompts)
        return self._train("grpo_judge", fingerprint, self._start(), rows)

    def _reward_model(self, _: str) -> list[Record]:
        """The prompts are copied, since the models know only these, whatever a later release has built in."""
        (self.folder.path / PROMPTS).mkdir(exist_ok=True)
        for name, template in self._prompts.templates.items():
            (self.folder.path / PROMPTS / f"{name}.jinja").write_bytes(template.source.encode())
        card = self._card().model_dump()
        (self.folder.path / CARD).write_bytes(yaml.safe_dump(card, sort_keys=False).encode())
        return [card]

    def _evaluate(self, _: str) -> list[Record]:
        judge, card = self._model("grpo_judge"), self._card()
        alone = {"generator": None, "critical": False}
        systems: dict[str, dict[str, Any] | None] = {
            evaluation.UNTRAINED: None,
            **({"cold_start": {**alone, "verifier": self._start()}} if self._has_cold_start else {}),
            "grpo_judge": {**alone, "verifier": judge},
            "own_rubrics": {**alone, "generator": judge, "verifier": judge},
            **({"verifier_alone": alone} if card.critical else {}),
            "c2": {},
        }
        results: dict[tuple[str, str], list[Record]] = {}
        for name, changes in systems.items():
            system = self._system(None if changes is None else card.model_copy(update=changes))
            for set_name, pairs in self._held_out.items():
                self._progress.doing(f"judging {set_name} with {name}")
                results[set_name, name] = evaluation.judge_set(system, pairs)
        keys = [(set_name, name) for set_name in self._held_out for name in systems]
        write_jsonl(
            self.folder.file("judgements"),
            ({"set": key[0], "system": key[1], **record} for key in keys for record in results[key]),
        )
        return [
            {
                "set": set_name,
                "system": name,
                **evaluation.figures(results[set_name, name], results[set_name, evaluation.UNTRAINED]),
            }
            for set_name, name in keys
        ]

    def _system(self, card: Card | None) -> evaluation.System:
        config = self._config
        if card is None:
            return evaluation.forced_choice(
                self._chat(config.model.name), self._prompts, config.synthesis.analysis_tokens
            )
        judge = open_judges(card, self.folder.path, self._prompts, config.engine, cache=self._cache)
        for chat in judge.chats:
            chat.report = self._progress.working
        return judge

    def _train(
        self,
        stage: str,
        fingerprint: str,
        start: str,
        rows: Sequence[Record],
        held_out: Sequence[Record] = (),
    ) -> list[Record]:
        """Runs are named by their inputs, so a stage resumes its own and never overwrites another's."""
        run, model = (f"{kind}/{stage}-{fingerprint[:8]}" for kind in ("runs", "models"))
        path = self.folder.path / run
        files = {name: str(path / f"{name}_rows.jsonl") for name in ("train", "eval")[: 1 + bool(held_out)]}
        for file, records in zip(files.values(), (rows, held_out), strict=False):
            write_jsonl(file, records)
        if not (self.folder.path / model).exists():
            settings = self._training.get(stage, self._training["verifier"])
            places = {
                "model": ModelConfig(name=locate(start, self.folder.path)),
                "data": DataConfig.model_validate(files | {"holdout": 0}),
                "run": settings.run.model_copy(update={"dir": str(path)}),
            }
            export(train(settings.model_copy(update=places)), self.folder.path / model)
        return [{"model": model, "run": run, "rows": len(rows), "held_out": read_log(path / "eval.jsonl")}]

    def _card(self) -> Card:
        config, ablation = self._config, self._config.ablation
        return Card(
            generator=self._model("generator") if ablation.trained_generator else self._start(),
            verifier=self._model("verifier" if ablation.critical_verifier else "grpo_judge"),
            critical=ablation.critical_verifier,
            system=config.system,
            chat_template_args=config.chat_template_args,
            rubric_tokens=config.synthesis.max_new_tokens,
            verdict_tokens=self._training["verifier"].rollout.max_new_tokens,
            temperature=config.synthesis.temperature,
            top_p=config.synthesis.top_p,
            seed=config.seed,
        )

    def _start(self) -> str:
        return self._model("cold_start") if self._has_cold_start else self._config.model.name

    def _model(self, stage: str) -> str:
        return self.folder.records(stage, model=str)[0]["model"]

    def _chat(self, model: str) -> Chat:
        chat = open_chat(
            model, self.folder.path, self._config.chat_template_args, self._config.engine, cache=self._cache
        )
        chat.report = self._progress.working
        return chat
