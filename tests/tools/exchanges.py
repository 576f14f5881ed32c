"""Plays a model's turns to a toolbox, with no model."""

from types import SimpleNamespace

from cort_jax.data.prompts import PromptRenderer
from cort_jax.data.rows import Row
from cort_jax.data.wording import PromptConfig
from cort_jax.engine.trajectory import Trajectory
from cort_jax.rollouts.collector import Collector
from cort_jax.rollouts.config import RolloutConfig
from cort_jax.rollouts.rollout import Example
from cort_jax.tools.toolbox import Toolbox
from tests.tiny_models import EOS
from tests.tiny_tokenizer import make_tokenizer
from tests.tool_model import TEMPLATE

TOKENIZER = make_tokenizer(TEMPLATE)
ROW = Row("row 1", "Go.")


def tool(function):
    """Gives it the docstring that a schema needs."""
    names = [name for name in function.__annotations__ if name != "return"]
    function.__doc__ = "A tool.\n\nArgs:\n" + "".join(f"    {name}: One.\n" for name in names)
    return function


def begin(toolbox, tokenizer=TOKENIZER, row=ROW, **settings):
    renderer = PromptRenderer(tokenizer, PromptConfig())
    files = SimpleNamespace(tokenizer=tokenizer, stop_ids=[EOS], spec=SimpleNamespace(max_positions=10**6))
    collector = Collector(renderer, files, None, RolloutConfig(**settings), toolbox)
    [row] = collector.offered_in([row])
    [prompt] = renderer.encode([renderer.texts(row)])
    [episode] = collector.begin_unsampled(Example(row, prompt), 1).episodes
    return episode


def play(turns, toolbox, tokenizer=TOKENIZER, **settings):
    """The episode after the model has written these turns."""
    toolbox = toolbox if isinstance(toolbox, Toolbox) else Toolbox(toolbox, None, 30)
    episode = begin(toolbox, tokenizer, **settings)
    sample = Trajectory(None, 10**6)
    for text in [turns] if isinstance(turns, str) else turns:
        sample.tokens += [*tokenizer.encode(text, add_special_tokens=False), EOS]
        if episode.end_turn(sample):
            given = episode.answer(10**6) or ()
            sample.given += range(len(sample.tokens), len(sample.tokens) + len(given))
            sample.tokens += given
    if len(sample.tokens) - 1 not in sample.given:
        episode.read_rest(sample)
        episode.finish()
    return episode


def results(episode):
    return [each["content"] for each in episode.exchange.messages if each["role"] == "tool"]
