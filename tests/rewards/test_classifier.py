import numpy as np
import pytest

import cort_jax
from cort_jax.models.families import read_spec
from tests.tiny_models import EOS, write_config, write_tiny_model
from tests.tiny_runs import column
from tests.tiny_tokenizer import make_tokenizer

ONE_SCORE = {"architectures": ["ForSequenceClassification"], "id2label": {"0": "LABEL_0"}}
PROMPT = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hello?"}]
RESPONSES = ["Hello!", "Help is here.", "", "No."]


def scores(model, responses=RESPONSES, prompt=PROMPT):
    rows, reward = [{"prompt": prompt, "responses": responses}], {"kind": "classifier", "model": str(model)}
    [record] = cort_jax.score(rows, reward=reward)
    return record["reward"]


@pytest.mark.peers
@pytest.mark.parametrize("variant", ["llama_tied", "gemma3", "qwen3_5"])
def test_scores_are_those_of_transformers(variant, tmp_path):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder = write_tiny_model(tmp_path, variant, pad_token_id=EOS, **ONE_SCORE)
    model, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    exchanges = [[*PROMPT, {"role": "assistant", "content": text}] for text in RESPONSES]
    batch = tokenizer.apply_chat_template(exchanges, padding=True, return_tensors="pt", return_dict=True)
    with torch.no_grad():
        np.testing.assert_allclose(scores(folder), model(**batch).logits[:, 0], atol=1e-4)


@pytest.mark.peers
def test_without_a_template_the_text_begins_with_bos_as_in_transformers(tmp_path):
    from transformers import AutoModelForSequenceClassification

    folder, tokenizer = write_tiny_model(tmp_path, **ONE_SCORE), make_tokenizer(None, add_bos=True)
    (folder / "chat_template.jinja").unlink()
    tokenizer.save_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    expected = model(**tokenizer("Hello? Yes.", return_tensors="pt")).logits.item()
    assert scores(folder, [" Yes."], "Hello?") == [pytest.approx(expected, abs=1e-4)]


def test_thinking_is_left_out_and_a_text_past_the_models_length_ranks_last(tmp_path, caplog):
    model = write_tiny_model(tmp_path, max_position_embeddings=100, **ONE_SCORE)
    plain, thought, other, long = scores(model, ["Yes.", "<think>Hm.</think>Yes.", "No.", "a" * 100])
    assert plain == pytest.approx(thought, abs=1e-5) != other and long < min(plain, other)
    assert "at most 100 tokens" in caplog.text


@pytest.mark.slow
def test_a_run_learns_from_it(runs, traced_once):
    model = write_tiny_model(runs.folder / "reward", **ONE_SCORE)
    run = runs.train("reward.kind=classifier", f"reward.model={model}", rows=[{"prompt": "Hi."}])
    assert column(run, "constant_groups") == [0, 0] and min(column(run, "grad_norm")) > 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [({}, "no reward model"), (ONE_SCORE | {"id2label": {"0": "a", "1": "b"}}, "has 2 labels")],
)
def test_another_kind_of_model_is_refused(changes, message, tmp_path):
    with pytest.raises(cort_jax.UserError, match=message):
        read_spec(write_config(tmp_path, **changes), classifier=True)
