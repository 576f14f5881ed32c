"""`cort check` tries a config's own code."""

import pytest
import yaml

from tests.tiny_runs import Runs
from tests.tool_model import write_tool_model

CODE = """
def fine(completions, size, **_):
    return [float(each) for each in size]

def misspelt(completions, **_):
    return [text.lenght for text in completions]

def one_number(completions, **_):
    return 1.0
"""


def write_config(runs, *overrides):
    (runs.folder / "code.py").write_text(CODE)
    (runs.folder / "c.yaml").write_text(yaml.safe_dump(runs.config(*overrides)))
    return "c.yaml"


@pytest.fixture
def config(runs):
    rows = runs.file([{"prompt": f"Task {size}.", "size": size} for size in (3, 5)])
    return write_config(runs, f"data.train={rows}", "reward.functions=code.py:fine")


def test_reward_functions_are_called(config, cort, runs):
    assert "Reward function 'fine' gives 3 to 5 to 16 made-up responses" in cort("check", config)
    assert "AttributeError" in cort("check", config, "reward.functions=code.py:misspelt", status=2)
    assert "Return a list" in cort("check", config, "reward.functions=code.py:one_number", status=2)
    assert not (runs.folder / "run").exists()


def test_a_held_out_sets_own_functions_are_called(config, cort, runs):
    rows = runs.file([{"prompt": "Other."}], "other.jsonl")
    own = f"data.eval={{other: {{path: {rows}, reward: {{functions: ['code.py:misspelt']}}}}}}"
    assert "other.jsonl" in cort("check", config, own, status=2)


@pytest.mark.parametrize("rows", [[{"level": 7}], None])
def test_the_prompt_that_reset_gives_is_shown(tmp_path, cort, rows):
    runs = Runs(write_tool_model(tmp_path / "model"), tmp_path)
    data = [f"data.train={runs.file(rows)}"] if rows else []
    printed = cort("check", write_config(runs, *data, "rollout.environment=tests.tool_model:Game"))
    assert f"user\n Level {7 if rows else 0}.<|im_end|>" in printed
    assert "Reward function 'Game' gives 0 to 0" in printed
