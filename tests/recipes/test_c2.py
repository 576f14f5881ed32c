import shutil
import zlib
from pathlib import Path

import pytest
import yaml

import cort_jax
from cort_jax.config import load_config
from cort_jax.config_files import read_config
from cort_jax.judges.calls import Reply
from cort_jax.judges.pairwise import PairPrompts
from cort_jax.judges.reward_model import Judgement
from cort_jax.judges.verdicts import read_verdict
from cort_jax.recipes.c2 import evaluation, synthesis
from cort_jax.recipes.c2.config import C2Config, SynthesisConfig
from cort_jax.recipes.c2.demonstrations import demonstrations
from cort_jax.recipes.c2.pairs import read_pairs
from cort_jax.recipes.c2.training import training_config
from cort_jax.training.offline import Offline
from tests.doc_pages import ROOT, examples
from tests.tiny_runs import column, read

CONFIGS = Path(__file__).parents[2] / "configs" / "c2"
PAIR = {"prompt": "Q", "a": "a cat", "b": "a dog", "answer": "B"}


@pytest.mark.parametrize(
    ("rounds", "chosen", "asked"),
    [
        ([["2", "5", "-1", "-4"]], ("5", "-4"), 1),
        ([["0.5", "", "-1", "-1"], ["-1", "3", "1", "0"]], ("3", "-1"), 2),
        ([["2", "0.5", "0", "2"]] * 3, (None, None), 3),
    ],
)
def test_synthesis_takes_the_extremes_and_samples_again_while_a_kind_is_missing(
    monkeypatch, rounds, chosen, asked
):
    """Each rubric's text is its margin towards B, which is the right answer. Without one, that is 1."""
    draws, scored = [], []

    class Writer:
        def write(self, requests):
            draws.extend(request.sample for request in requests)
            return [
                Reply(text, failure=None if text else "empty")
                for text in (rounds[draws[-1] // 4] if requests else ())
            ]

    def margins(chat, prompts, cases, analysis_tokens):
        scored.extend(case.rubric for case in cases)
        return [Reply(margin=-float(case.rubric or 1)) for case in cases]

    monkeypatch.setattr(synthesis, "margins", margins)
    [record] = synthesis.synthesize(
        Writer(), PairPrompts(), [PAIR], SynthesisConfig(rubrics=4, extra_rounds=2), 0
    )
    assert (record["helpful"], record["misleading"]) == chosen
    assert draws == list(range(4 * asked))
    assert len(scored) == len(set(scored)) and "" not in scored


def test_demonstrations_keep_the_format_and_label_their_rubrics_truly():
    labels = set()
    for row in demonstrations([PAIR] * 40, PairPrompts(), 0):
        prompt = row["prompt"][0]["content"]
        if "Write a rubric" not in prompt:
            rubric = prompt.partition("<given_rubric>")[2]
            verdict = read_verdict(row["response"], with_rubric="mislead" in prompt)
            assert verdict.well_formed
            assert verdict.answer == ("A" if "by nothing else" in prompt and "cat" in rubric else "B")
            assert verdict.rubric_label in (None, "helpful" if "dog" in rubric else "misleading")
            labels.add(verdict.rubric_label)
    assert labels == {None, "helpful", "misleading"}


def test_figures_average_both_orders():
    def system(decide):
        return evaluation.judge_set(
            lambda cases: [Judgement(decide(case), tokens=7) for case in cases], [PAIR] * 2
        )

    biased, right, silent = (system(d) for d in (lambda _: "A", lambda c: "AB"["dog" in c.b], lambda _: None))
    names = "accuracy", "consistency", "gain", "unanswered", "tokens"
    found = [
        [evaluation.figures(records, biased)[name] for name in names] for records in (biased, right, silent)
    ]
    assert found == [[0.5, 0, 0, 0, 7], [1, 1, 0.5, 0, 7], [0, 0, -0.5, 1, 7]]


@pytest.fixture
def config(runs, monkeypatch, traced_once):
    """A random model's margins never change sign, so synthesis gets scripted ones. All else is real."""

    def margins(chat, prompts, cases, analysis_tokens):
        return [
            Reply(margin=zlib.crc32(case.rubric.encode()) % 7 - 3 if case.rubric else 0) for case in cases
        ]

    monkeypatch.setattr(synthesis, "margins", margins)
    monkeypatch.setenv("HOME", str(runs.folder))
    pairs = str(
        runs.file([{"prompt": f"Q{n}", "chosen": "a", "rejected": "b"} for n in range(10)], "pairs.jsonl")
    )
    train = {
        "rollout": {"prompts": 2, "max_new_tokens": 10},
        "parallel": {"devices": 1},
        "run": {"steps": 2, "save_every": 1},
    }
    settings = {
        "model": {"name": str(runs.model)},
        "data": {"train": pairs, "eval": pairs},
        "dir": str(runs.folder / "c2"),
        "prompts": "builtin:terse",
        "cold_start": {"pairs": 2, "train": train},
        "synthesis": {"rubrics": 8, "extra_rounds": 0, "max_new_tokens": 10, "analysis_tokens": 0},
        "generator": {"held_out": 0.25, "train": train},
        "verifier": {"train": train},
        "engine": {"micro_batch_tokens": 256, "buckets": 1},
    }
    (runs.folder / "c2.yaml").write_text(yaml.safe_dump(settings))
    return runs.folder / "c2.yaml"


def test_prefer_keeps_a_replys_turns_for_the_chat_template(monkeypatch):
    def judge(cases):
        return [Judgement("A" if "weather" in case.a else "B") for case in cases]

    judge.chats = []
    monkeypatch.setattr("cort_jax.recipes.c2.labelling.open_reward_model", lambda _: judge)
    call = [{"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "weather"}}]}]
    [row] = cort_jax.prefer([{"prompt": "Q", "output_1": "No.", "output_2": call}], model="unused")
    assert (row["output_1"], row["output_2"], row["label"]) == ("No.", call, 2)


def trained_on(folder, stage):
    run = folder / read(folder / f"{stage}.jsonl")[0]["run"]
    return load_config(run / "config.yaml").objective, read(run / "train_rows.jsonl"), run


@pytest.mark.slow
def test_every_stage_resumes_and_the_result_serves_and_ablates(config, cort, runs, monkeypatch):
    folder, step = runs.folder / "c2", Offline.step

    def crashing(self, model, optimizer):
        if model.config.objective == "dpo" and model.step == 1:
            raise KeyboardInterrupt
        return step(self, model, optimizer)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Offline, "step", crashing)
        cort_jax.c2(config)
    printed = cort("c2", config)
    assert "synthesis: already done" in printed and "Resuming after step 1" in printed
    systems = ["untrained", "cold_start", "grpo_judge", "own_rubrics", "verifier_alone", "c2"]
    assert [row["system"] for row in read(folder / "evaluate.jsonl")] == systems
    paired = sum(bool(row["helpful"]) for row in read(folder / "synthesis.jsonl"))
    objective, rows, run = trained_on(folder, "verifier")
    assert (objective, len(rows), column(run, "step")) == ("rl", 8 + 2 * paired, [1, 2])
    assert len(trained_on(folder, "grpo_judge")[1]) == 8
    assert trained_on(folder, "generator")[0] == "dpo"
    renamed = shutil.copy(runs.folder / "pairs.jsonl", "renamed.jsonl")
    assert "running" not in cort("c2", config, f"data.train={renamed}")
    shutil.rmtree(folder / "models")
    (folder / "reward_model.yaml").unlink()
    assert "step 1/" not in cort("c2", config)  # exported again, not trained again

    moved = runs.folder / "moved"
    shutil.copytree(folder, moved, ignore=shutil.ignore_patterns("runs"))
    assert len(cort_jax.RewardModel(moved).judge("Q", "a", "b").replies) == 2
    [example] = examples(ROOT / "docs" / "c2.md", "python")
    exec(example.replace("runs/c2", str(moved)), {})
    with monkeypatch.context() as patch:  # the tiny verifier gives no verdicts
        patch.setattr(
            "cort_jax.judges.reward_model.SelectiveJudge.__call__",
            lambda _, cases: [Judgement("B" if case.b > case.a > "1" else "A") for case in cases],
        )
        new = runs.file([{"input": "Q", "output_1": a, "output_2": b} for a, b in ("ab", "ba", "01")])
        assert "First: 1. Second: 1. Undecided: 1." in cort(
            "prefer", new, "--model", moved, "--out", "out.jsonl"
        )
        labelled = read(runs.folder / "out.jsonl")
        assert [row["label"] for row in labelled] == [2, 1, "tie"]
        assert column(runs.train("objective=dpo", rows=labelled, name="dpo"), "step") == [1, 2]
        run = runs.train("reward.kind=preference", f"reward.model={moved}")
        assert column(run, "reward") == [0.5, 0.5] and min(column(run, "grad_norm")) > 0

    cort("c2", config, "ablation.misleading_rubrics=false", "data.eval=null")
    assert trained_on(folder, "generator")[0] == "sft"
    assert {row.get("rubric_label") for row in trained_on(folder, "verifier")[1]} == {None, "helpful"}
    cort(
        "c2",
        config,
        "ablation.trained_generator=false",
        "ablation.critical_verifier=false",
        "--stage",
        "reward_model",
    )
    [card] = read(folder / "reward_model.jsonl")
    assert [card[role].split("-")[0] for role in ("generator", "verifier")] == [
        "models/cold_start",
        "models/grpo_judge",
    ]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("verifier.train.optim.lrr=1", r"verifier\.train\.optim\.lrr"),
        ("generator.train.run.dir=x", "set by the pipeline"),
        ("cold_start.pairs=10", "sets all 10 training pairs aside"),
        ("data.max_tokens=20", r"pairs\.jsonl.*1.*over 20 tokens"),
    ],
)
def test_a_mistake_is_found_before_anything_is_written(config, runs, setting, message):
    with pytest.raises(cort_jax.UserError, match=message):
        cort_jax.c2(config, overrides=[setting])
    assert not (runs.folder / "c2").exists()


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_configs_load(path):
    config = read_config(C2Config, path)
    objectives = [
        training_config(config, stage).objective for stage in ("cold_start", "generator", "verifier")
    ]
    assert objectives == ["sft", "dpo", "rl"]


def test_a_further_held_out_set_keeps_its_own_columns_and_the_others_names(runs):
    public = runs.file(
        [
            {"input": "Q", "output_1": "a", "output_2": b, "label": 2}
            for b in ("b", "<think>x</think>a", "<think>")
        ]
    )
    config = read_config(
        C2Config, CONFIGS / "cpu.yaml", [f"data.eval.public={public}", "data.columns.prompt=q"]
    )
    assert list(config.data.eval) == ["held_out", "public"]
    said = []
    [pair] = read_pairs(config, str(public), said.append, held_out=True)
    assert pair[pair["answer"].lower()] == "b"
    assert [text.partition("1 pairs ")[2] for text in said] == [
        "with identical responses.",
        "with a response that is all thinking.",
    ]
