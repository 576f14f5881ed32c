import numpy as np
import pytest

import cort_jax
from cort_jax.data.prompts import PromptRenderer
from cort_jax.data.rows import Criterion, Row
from cort_jax.data.wording import PromptConfig
from cort_jax.engine.config import EngineConfig
from cort_jax.rewards.base import Group, Response
from cort_jax.rewards.substance import LanguageModel, SubstanceReward


class Scripted(LanguageModel):
    """A word costs 3 nats. One that goes with a word of the question costs less, and "zzz" far more."""

    def logprobs(self, renderer, readings):
        def logp(question, word):
            gains = {("bees", "nectar"): 2, ("bees", "wax"): 2, ("bees", "hive"): 9, ("bees", "bees"): 9}
            gains |= {("bees", "sorry"): 9, ("tides", "sorry"): 9}
            return -3 + sum(gain for (cue, said), gain in gains.items() if cue in question and said == word)

        return {
            (question, text): np.array([logp(question, word) - 20 * (word == "zzz") for word in text.split()])
            for question, text in readings
        }


def test_only_fluent_words_of_its_own_that_suit_this_question_earn(tiny_model):
    reward = SubstanceReward(Scripted(str(tiny_model), EngineConfig()), PromptConfig())
    hidden = Criterion("Say it.", check="keywords:existence", args={"keywords": ["hive"]}, hidden=True)
    expected = {
        "they turn nectar into wax": 1,
        "they like nectar": 0.5,
        "bees are things": 0,  # the question's own word
        "a hive is nice": 0,  # the criterion's
        "we are sorry": 0,  # suits the other row too
        "nectar zzz wax": 0,
        "nectar wax nectar wax nectar wax nectar wax": 0,
        "<think>nectar wax</think>": 0,
    }
    responses = [*map(Response, expected), Response("they turn nectar into wax", truncated=True)]
    bees = Group(Row("row 1", "What do bees do?", (hidden,)), responses)
    tides = Group(Row("row 2", "What are tides?"), [Response("they turn nectar into wax")])
    own, other = reward([bees, tides])
    assert own.rewards.tolist() == [*expected.values(), 0.25]
    assert other.rewards.tolist() == [0]


def test_the_models_log_probabilities_are_those_that_it_samples_with(tiny_model):
    [rollout] = cort_jax.load(tiny_model).sample(["Go."], max_new_tokens=6)
    model = LanguageModel(str(tiny_model), EngineConfig())
    renderer = PromptRenderer(model.files.tokenizer, PromptConfig())
    reading = renderer.text("Go.", "row 1"), rollout.texts[0]
    found = model.logprobs(renderer, [reading])[reading]
    assert len(found) > 1
    np.testing.assert_allclose(found, rollout.logp[0][: len(found)], atol=1e-4)


def test_it_needs_its_model():
    with pytest.raises(cort_jax.UserError, match=r"needs reward\.substance_model"):
        cort_jax.score([{"prompt": "Go.", "response": "Gone."}], reward={"kind": "substance"})
