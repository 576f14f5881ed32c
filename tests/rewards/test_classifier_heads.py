import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import cort_jax
from tests.tiny_models import write_tiny_model


def test_a_config_with_no_label_count_leaves_it_to_the_stored_head(tmp_path):
    def score():
        reward = {"kind": "classifier", "model": str(tmp_path)}
        return cort_jax.score([{"prompt": "Hi.", "response": "Hello."}], reward=reward)[0]["reward"]

    write_tiny_model(tmp_path, architectures=["ForSequenceClassification"], id2label={"0": "LABEL_0"})
    declared = score()
    config = json.loads((tmp_path / "config.json").read_text())
    del config["id2label"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert score() == declared

    tensors = load_file(tmp_path / "model.safetensors")
    tensors["score.weight"] = np.tile(tensors["score.weight"], (2, 1))
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(cort_jax.UserError, match=r"score\.weight"):
        score()
