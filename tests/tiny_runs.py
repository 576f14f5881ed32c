"""Short runs of the tiny model, and readers of what they leave."""

import json

import numpy as np

import cort_jax
from cort_jax.config import load_config
from cort_jax.data.rows import Row
from cort_jax.runs.checkpoints import Checkpoints
from cort_jax.runs.folder import RunFolder
from cort_jax.runs.progress import Progress
from cort_jax.section import apply_overrides
from cort_jax.training.from_python import FromPython
from cort_jax.training.setup import Setup

RUBRIC = [
    {"text": "No comma.", "check": "punctuation:no_comma"},
    {"text": "Say 1.", "check": "keywords:existence", "args": {"keywords": ["1"]}},
]
RUBRIC_ROWS = [{"prompt": f"Task {name}.", "rubric": RUBRIC, "tag": name} for name in "ABCD"]
HELD_ROWS = [{"prompt": f"Task {name}.", "rubric": RUBRIC, "tag": name} for name in "EF"]
MATH_ROWS = [
    {"prompt": f"Sum {name}?", "answer": "So 1+1=<<1+1=2>>2 and 2-1=<<2-1=1>>1.\n#### 1"} for name in "ABCD"
]
ENGINE = ["parallel.devices=1", "engine.micro_batch_tokens=256", "engine.buckets=1"]


class Runs:
    def __init__(self, model, folder):
        self.model, self.folder = model, folder

    def config(self, *overrides, name="run"):
        settings = {
            "model": {"name": str(self.model)},
            "rollout": {"prompts": 2, "group_size": 8, "max_new_tokens": 10},
            "optim": {"lr": 1e-3},
            "run": {"dir": str(self.folder / name), "steps": 2, "logged_groups": 99, "tensorboard": False},
        }
        if not any(each.startswith(("credit.kind", "credit.function")) for each in overrides):
            settings["credit"] = {"kind": "uniform"}  # most tests work out GRPO's numbers
        return apply_overrides(settings, [*ENGINE, *overrides])

    def train(self, *overrides, name="run", rows=RUBRIC_ROWS, functions=None, **others):
        config = self.config(*overrides, name=name)
        return cort_jax.train(config, rows=rows, reward_functions=functions, **others)

    def file(self, rows, name="rows.jsonl"):
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return self.folder / name


def made_up_rollout(tokens, **fields):
    zeros = [np.zeros(len(ids), np.float32) for ids in tokens]
    defaults = {
        **{"texts": [""] * len(tokens), "logp": zeros, "entropy": zeros, "truncated": [False] * len(tokens)},
        **{"loss_mask": [each == 0 for each in zeros], "temperature": 1.0, "row": Row("row 1")},
        **{"prompt_text": "", "prompt_tokens": (1,)},
    }
    return cort_jax.Rollout(tokens=tokens, **defaults | fields)


def loaded(config, rows=RUBRIC_ROWS, **given):
    """A run's setup, model and optimiser, before its next step."""
    config = load_config(config)
    folder = RunFolder(config.run.dir)
    setup = Setup(config, FromPython(rows, **given), lambda: folder.started, Progress())
    return setup, *setup.load(folder)


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def untimed(path):
    return [
        {name: value for name, value in line.items() if "second" not in name and name != "compiles"}
        for line in read(path)
    ]


def column(run, name):
    return [line[name] for line in read(run / "metrics.jsonl")]


def saved(run, part="weights"):
    checkpoints = Checkpoints(run / "checkpoints")
    return checkpoints.tensors(checkpoints.steps()[-1], part)


def saved_steps(run):
    return Checkpoints(run / "checkpoints").steps()


def lengths(completions, **_):
    return [len(text) for text in completions]


def on_call(number, action, function):
    """`function`, with `action` before that call of it."""
    calls = []

    def counted(*args, **kwargs):
        calls.append(1)
        if len(calls) == number:
            action()
        return function(*args, **kwargs)

    counted.__name__ = function.__name__
    return counted


def same_tensors(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[key], second[key]) for key in first)
