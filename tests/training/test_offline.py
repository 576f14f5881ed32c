import math

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import cort_jax
from cort_jax.engine.passes import Passes
from tests.engine import plain
from tests.tiny_models import EOS, write_tiny_model
from tests.tiny_runs import Runs, column, read, same_tensors, saved
from tests.tiny_tokenizer import make_tokenizer

pytestmark = pytest.mark.usefixtures("traced_once")

PAIRS = [
    {"prompt": "Say hello", "chosen": "hello there", "rejected": "no"},
    {"prompt": "Count", "chosen": "1 2", "rejected": "one and then two"},
    {"prompt": "Q", "chosen": "yes", "rejected": ""},
]
WHOLE_BATCH = "prompt.chat_template=none", "rollout.prompts=3", "optim.max_grad_norm=null"


@pytest.fixture
def runs(tmp_path):
    return Runs(write_tiny_model(tmp_path / "model", architectures=["LlamaForCausalLM"]), tmp_path)


def plain_loss(objective, reference):
    encode = make_tokenizer().encode
    chosen, rejected = (
        plain.padded([(encode(row["prompt"]), [*encode(row[side]), EOS]) for row in PAIRS], 20)
        for side in ("chosen", "rejected")
    )

    def gap(tensors):
        return plain.logp(tensors, chosen, 1.0).sum(1) - plain.logp(tensors, rejected, 1.0).sum(1)

    if objective == "sft":
        return lambda tensors: -plain.logp(tensors, chosen, 1.0).sum() / chosen[3].sum()
    return lambda tensors: -jax.nn.log_sigmoid(0.3 * (gap(tensors) - gap(reference))).mean()


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["dpo", "sft"])
@pytest.mark.parametrize(
    "engine", [(), ("parallel.devices=4", "engine.micro_batch_tokens=16")], ids=["whole", "cut"]
)
def test_the_loss_and_gradient_equal_a_plain_padded_batch(runs, objective, engine):
    settings = f"objective={objective}", "loss.beta=0.3", *WHOLE_BATCH, *engine
    moved = saved(runs.train(*settings, "run.steps=1", rows=PAIRS))
    second = read(runs.train(*settings, rows=PAIRS) / "metrics.jsonl")[1]
    loss, gradient = jax.value_and_grad(plain_loss(objective, load_file(runs.model / "model.safetensors")))(
        moved
    )
    assert second["loss"] == pytest.approx(float(loss), abs=1e-5)
    assert second["grad_norm"] == pytest.approx(math.hypot(*map(np.linalg.norm, gradient.values())), rel=1e-4)


@pytest.mark.slow
def test_dpo_takes_no_loss_on_a_users_turn_inside_a_response(runs):
    texts = {"assistant": "ab", "user": "and then?"}
    turns = [{"role": role, "content": texts[role]} for role in ("assistant", "user", "assistant")]
    rows = [{"prompt": "Q", "chosen": turns, "rejected": "no"}]
    run = runs.train(
        "objective=dpo", "prompt.chat_template=none", "rollout.prompts=1", "run.steps=1", rows=rows
    )

    encode = make_tokenizer().encode
    batch = plain.padded([(encode("Q"), [*encode("ab\n\nand then?\n\nab"), EOS])], 20)
    [logp] = np.asarray(plain.logp(load_file(runs.model / "model.safetensors"), batch, 1.0))
    by_model = np.delete(logp[logp != 0], range(4, 13)).sum()
    [line] = read(run / "metrics.jsonl")
    assert line["logp_chosen"] == pytest.approx(by_model, abs=1e-3)
    assert line["margin"] == pytest.approx(0, abs=1e-4)  # so the reference has the same tokens


def test_dpo_learns_resumes_exactly_and_scores_the_reference_once(runs, monkeypatch, capsys):
    held = [pair | {"prompt": f"Now: {pair['prompt']}"} for pair in PAIRS]
    settings = "objective=dpo", f"data.eval={runs.file(held)}"
    rows = [*PAIRS, {"prompt": "Q", "chosen": "same", "rejected": "same"}]
    config = runs.config(*settings, "run.epochs=4", name="whole")
    del config["run"]["steps"]
    whole = cort_jax.train(config, rows=rows)
    assert "Skipped 1 training pairs with identical responses" in capsys.readouterr().out
    assert column(whole, "step") == list(range(1, 7))
    assert column(whole, "loss")[0] == pytest.approx(math.log(2), abs=1e-5)
    before, after = read(whole / "eval.jsonl")
    assert before["margin"] == pytest.approx(0, abs=1e-5)
    assert after["reward"] == after["margin"] > 0.1
    assert cort_jax.evaluate(whole, held, overrides=["parallel.devices=1"]).means["margin"] == pytest.approx(
        after["margin"], abs=1e-5
    )

    # Held-out pairs share the reference's micro-batches, which changes its rounding.
    whole = runs.train("objective=dpo", "run.steps=6", name="unevaluated", rows=rows)
    runs.train("objective=dpo", rows=rows)
    monkeypatch.setattr(Passes, "score", None)
    assert same_tensors(saved(runs.train("objective=dpo", "run.steps=6", rows=rows)), saved(whole))


def test_other_responses_or_another_objective_are_another_run(runs):
    runs.train("objective=dpo", rows=PAIRS)
    with pytest.raises(cort_jax.UserError, match="objective was dpo and is now sft"):
        runs.train("objective=sft", rows=PAIRS)
    with pytest.raises(cort_jax.UserError, match="or their responses"):
        runs.train("objective=dpo", rows=[{**row, "rejected": "other"} for row in PAIRS])


def test_a_response_must_close_the_templates_thinking_block(runs):
    with pytest.raises(cort_jax.UserError, match="never closes"):
        runs.train("objective=sft", "prompt.chat_template_args.enable_thinking=true", rows=PAIRS)


def test_a_control_token_in_a_response_is_text_and_long_rows_are_never_cut(runs, capsys):
    rows = [{"prompt": "Q", "response": "<|im_end|>."}, {"prompt": "Q", "response": "a" * 1020}]
    with pytest.raises(cort_jax.UserError, match=r"row 2.*1,024 positions"):
        runs.train("objective=sft", rows=rows)
    assert column(runs.train("objective=sft", "prompt.too_long=skip", rows=rows), "tokens") == [24, 24]
    assert "Skipped 1 training rows" in capsys.readouterr().out


@pytest.mark.parametrize(
    "setting", ["credit.kind=cort", "loss.kl_coef=0.1", "optim.epochs=2", "run.epochs=2"]
)
def test_a_setting_that_would_do_nothing_is_refused(runs, setting):
    with pytest.raises(cort_jax.UserError, match=setting.partition("=")[0]):
        runs.train("objective=dpo", setting, rows=PAIRS)


@pytest.mark.peers
@pytest.mark.parametrize("objective", ["dpo", "sft"])
def test_three_steps_match_trl(runs, objective):
    import trl
    from datasets import Dataset

    settings = {
        "output_dir": str(runs.folder / "trl"),
        **{"use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no", "logging_steps": 1},
        **{"per_device_train_batch_size": 3, "max_steps": 3, "max_grad_norm": 0},
        **{"learning_rate": 1e-3, "lr_scheduler_type": "constant"},
    }
    if objective == "dpo":
        peer = trl.DPOTrainer(
            str(runs.model), args=trl.DPOConfig(**settings), train_dataset=Dataset.from_list(PAIRS)
        )
    else:
        rows = Dataset.from_list([{"prompt": row["prompt"], "completion": row["chosen"]} for row in PAIRS])
        peer = trl.SFTTrainer(str(runs.model), args=trl.SFTConfig(**settings), train_dataset=rows)
    peer.train()
    theirs = peer.state.log_history[:3]
    run = runs.train(f"objective={objective}", *WHOLE_BATCH, "run.steps=3", rows=PAIRS)
    assert column(run, "loss") == pytest.approx([line["loss"] for line in theirs], abs=1e-4)
    assert column(run, "grad_norm") == pytest.approx([line["grad_norm"] for line in theirs], rel=1e-3)
    assert theirs[2]["loss"] < theirs[0]["loss"] - 0.05
