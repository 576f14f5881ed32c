from typing import Any, Literal

import pytest
from pydantic import Field

from cort_jax.data.prompts import PromptConfig
from cort_jax.errors import UserError
from cort_jax.section import Section, apply_overrides, parse_section


class Optim(Section):
    lr: float = Field(default=1e-3, gt=0)
    steps: int = 1
    warmup: Literal["on", "off"] = "on"


class Config(Section):
    name: str
    optim: Optim = Optim()
    spare: Optim | None = None
    prompt: PromptConfig = PromptConfig()
    columns: dict[str, str] = Field(default_factory=dict)
    extra: Any = None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optim": {"step": 2}}, "unknown key 'optim.step'. Did you mean 'steps'?"),
        ({"spare": {"step": 2}}, "unknown key 'spare.step'. Did you mean 'steps'?"),
        ({"optimm": {}}, "unknown key 'optimm'. Did you mean 'optim'?"),
        ({"max_tokens": 5}, "unknown key 'max_tokens'. Did you mean 'prompt.max_tokens'?"),
        ({"optim": {"lr": -1}}, "'optim.lr' cannot be -1. Input should be greater than 0."),
        ({"optim": {"lr": float("nan")}}, "'optim.lr' cannot be nan."),
        ({"optim": 3}, "'optim' must be a section"),
        ({"name": 7}, "'name' must be text, not 7. Put it in quotes."),
        ({"prompt": {"template": "Q:"}}, "prompt.template: it must contain {prompt}"),
    ],
)
def test_errors_name_the_file_and_the_dotted_key(settings, message):
    with pytest.raises(UserError) as error:
        parse_section(Config, {"name": "a", **settings}, where="run.yaml")
    assert str(error.value).startswith(f"run.yaml: {message}")


def test_every_problem_is_listed():
    with pytest.raises(UserError, match=r"'name' is required.\nx: unknown key 'nme'"):
        parse_section(Config, {"nme": "a"}, where="x")


def test_overrides_are_yaml_and_leave_the_original_alone():
    original = {"a": {"keep": 1}, "empty": None}
    result = apply_overrides(original, ["a.lr=1e-6", "a.n=010", "b.c=[x, 2]", "empty.on=true", "d=x=y"])
    assert result == {
        "a": {"keep": 1, "lr": 1e-6, "n": 10},
        "b": {"c": ["x", 2]},
        "empty": {"on": True},
        "d": "x=y",
    }
    assert original == {"a": {"keep": 1}, "empty": None}


@pytest.mark.parametrize(
    "text", ["007", "1e-6", "no", "2024-01-02", "Answer: {prompt} # now", "{prompt} [", ""]
)
def test_text_keys_keep_what_was_typed(text):
    result = apply_overrides({}, [f"name={text}", f"prompt.system={text}", f"columns.prompt={text}"], Config)
    config = parse_section(Config, result, where="x")
    assert (config.name, config.prompt.system, config.columns["prompt"]) == (text, text, text)


def test_null_clears_an_optional_key_and_off_stays_a_choice():
    result = apply_overrides({}, ["name=null", "prompt.system=null", "optim.warmup=off"], Config)
    assert result == {"name": "null", "prompt": {"system": None}, "optim": {"warmup": "off"}}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optim.lr", "section.key=value"),
        ("a..b=1", "section.key=value"),
        ("a.b=1", "holds a value"),
        ("b=[1", "YAML"),
    ],
)
def test_malformed_overrides(override, message):
    with pytest.raises(UserError, match=message):
        apply_overrides({"a": 1}, [override])


def test_an_override_leaves_a_yaml_alias_of_its_section_alone():
    shared = {"model": "m"}
    result = apply_overrides({"writer": shared, "judge": shared}, ["judge.model=other"])
    assert result == {"writer": {"model": "m"}, "judge": {"model": "other"}}
    assert shared == {"model": "m"}
