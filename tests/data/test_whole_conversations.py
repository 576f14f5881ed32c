"""Every part of a row reaches the model or the row is refused, and only the wanted replies are learned."""

import pytest

import cort_jax
from cort_jax import UserError
from cort_jax.config import load_config
from cort_jax.data.pairs import read_pair
from cort_jax.data.prompts import PromptConfig, PromptRenderer, render_rows
from cort_jax.data.sources import load_rows
from cort_jax.runs.progress import Progress
from cort_jax.training.from_python import FromPython
from cort_jax.training.setup import Setup
from tests.chat_styles import STYLES
from tests.tiny_tokenizer import make_tokenizer

# Like SmolLM3's, it prints a system turn only at the start. Like OLMo's, it has no branch for tools.
CHOOSY = (
    "{% for m in messages if m.role in ('user', 'assistant') or (m.role == 'system' and m == messages[0]) %}"
    "[{{ m.role }}]{{ m.content }}{% endfor %}"
)
CALL = {"name": "tide", "arguments": {"port": "Ayr"}}


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def printed(record, tokenizer=None, columns=None):
    renderer = PromptRenderer(tokenizer or make_tokenizer(CHOOSY), PromptConfig())
    [(_, prompt)], _ = render_rows(load_rows([record], columns=columns), renderer, contrast=False)
    return prompt.text


@pytest.fixture
def learned(runs):
    """What supervised training would learn of these rows: each reply, after how many turns."""

    def replies(rows, *settings):
        config = load_config(runs.config("objective=sft", *settings))
        examples = Setup(config, FromPython(rows), lambda: None, Progress()).objective.examples
        return [(each.prompt.text.count("<|im_end|>"), each.row.responses[0]) for each in examples]

    return replies


def test_a_developer_turn_is_the_system_prompt_unless_the_template_knows_the_role():
    prompt = [turn("developer", "In Welsh."), turn("user", "Hi")]
    assert printed({"prompt": prompt}) == "[system]In Welsh.[user]Hi"
    assert printed({"prompt": [turn("system", "Brief."), *prompt]}) == "[system]Brief.\n\nIn Welsh.[user]Hi"
    knowing = make_tokenizer(CHOOSY.replace("'user', ", "'user', 'developer', "))
    assert printed({"prompt": prompt}, knowing) == "[developer]In Welsh.[user]Hi"


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (turn("system", "Hi"), "leaves out the `system` turn 'Hi'"),
        (turn("developer", "Now rhyme."), "leaves out the `system` turn 'Now rhyme.'"),
        (turn("tool", "noon"), "leaves out the `tool` turn 'noon'"),
        (turn("assistant", "", tool_calls=[{"function": CALL}]), "a turn has `tool_calls`"),
    ],
)
def test_a_turn_that_the_template_would_drop_is_refused(middle, message):
    with pytest.raises(UserError, match=f"row 1: .*{message}"):
        printed({"prompt": [turn("user", "Hi"), middle, turn("user", "Go on.")]})


@pytest.mark.parametrize(
    ("record", "text"),
    [
        ({"prompt": "Add.", "input": "3, 4", "system": "Brief."}, "[system]Brief.[user]Add.\n\n3, 4"),
        ({"prompt": "Add 3 to this.", "input": 3}, "[user]Add 3 to this.\n\n3"),
        ({"prompt": [turn("user", "Add.")], "input": "3, 4"}, "[user]Add.\n\n3, 4"),
        (
            {"prompt": "Add.\nInput: 3, 4\nSum:", "input": "3, 4", "system": "S"},
            "[system]S[user]Add.\nInput: 3, 4\nSum:",
        ),
        ({"prompt": [turn("system", "B"), turn("user", "Hi")], "system": "A"}, "[system]A\n\nB[user]Hi"),
    ],
)
def test_input_and_system_reach_the_model_once(record, text):
    assert printed(record) == text


def test_input_and_system_can_be_ignored_and_data_is_no_input():
    record = {"prompt": "Add.", "input": "secret", "system": "model-a"}
    assert printed(record, columns={"input": None, "system": None}) == "[user]Add."
    assert printed({"prompt": "Sort.", "input": [2, 1]}) == "[user]Sort."


def test_a_reward_function_gets_text_for_a_text_prompt_beside_a_system_column():
    def exact(prompts, completions, **_):
        return [(prompts, completions) == (["Add.\n\n3, 4"], ["7"])]

    row = {"prompt": "Add.", "input": "3, 4", "system": "Brief.", "response": "7"}
    assert cort_jax.score([row], reward_functions=[exact])[0]["reward"] == 1


def test_a_pair_keeps_the_system_turn_of_its_prompt():
    system, user = turn("system", "Brief."), turn("user", "Hi")
    sides = {"chosen": [user, turn("assistant", "a")], "rejected": [user, turn("assistant", "b")]}
    assert read_pair(load_rows([{"prompt": [system, user], **sides}])[0]).row.prompt == [system, user]


@pytest.mark.parametrize(
    "mark",
    [{"weight": 0}, {"weight": 0.0}, {"loss": False}, {"loss_mask": 0}, {"train": "false"}, {"masked": True}],
)
def test_a_marked_reply_is_context_and_no_target(learned, mark):
    ask = turn("user", "9 or 12?")
    wrong, right = turn("assistant", "Nine.", **mark), turn("assistant", "Twelve.", weight=1)
    rows = [{"messages": [ask, wrong, ask, right]}, {"messages": [ask, right, ask, wrong]}]
    assert learned(rows, "data.turns=all") == learned(rows) == [(3, "Twelve."), (1, "Twelve.")]


def test_marked_rows_are_left_out_and_counted(learned, capsys):
    shared = [{"from": "human", "value": "Hi", "weight": 0}, {"from": "gpt", "value": "Bad.", "weight": 0}]
    rows = [{"prompt": "Hi", "completion": text, "label": text == "Good."} for text in ("Bad.", "Good.")]
    rows += [{"conversations": shared}, {"prompt": "Hi", "response": "Bad.", "label": "FALSE"}]
    assert learned(rows) == [(1, "Good.")]
    assert "2 rows with `label: false`" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [turn("user", "Hi"), turn("assistant", "a", weight=0.5)]}, "whole or not at all"),
        ({"messages": [turn("user", "Hi"), turn("assistant", "a", mask=True)]}, "`mask` may mean either"),
        ({"prompt": "Hi", "response": "a", "label": 0}, "`label` is 0"),
        ({"prompt": "Hi", "response": "a", "label": False}, "all other rows are marked"),
    ],
)
def test_a_mark_that_cannot_be_followed_is_refused(learned, row, message):
    with pytest.raises(UserError, match=f"row 1.*{message}"):
        learned([row])


def test_a_log_may_end_after_its_last_reply(learned, capsys):
    log = [turn("user", "Hi"), turn("assistant", "a"), turn("user", "More"), turn("assistant", "b")]
    rows = [{"messages": [*log, turn("user", "###STOP###")], "system": "Brief."}]
    assert learned(rows, "data.turns=all") == [(2, "a"), (4, "b")]
    assert "1 turns after a conversation's last reply" in capsys.readouterr().out


def test_sharegpts_tool_turns_are_calls_and_results():
    said = [
        ("human", "Tide?"),
        ("gpt", "Wait."),
        ("function_call", '{"name": "tide", "arguments": {"port": "Ayr"}}'),
        ("observation", "noon"),
        ("gpt", "At noon."),
    ]
    theirs = {"conversations": [{"from": role, "value": text} for role, text in said]}
    calls = [{"type": "function", "function": CALL}]
    ours = [turn("user", "Tide?"), turn("assistant", "Wait.", tool_calls=calls), turn("tool", "noon")]
    assert load_rows([theirs])[0].prompt == ours
    assert '<tool_call>tide{"port": "Ayr"}</tool_call>' in printed(theirs, STYLES["qwen3"])
