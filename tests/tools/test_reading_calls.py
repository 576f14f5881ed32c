"""A tool gets a whole call with the types of its schema, or the model gets an error."""

import json
import tomllib
from pathlib import Path
from typing import Any, Literal

import pytest
from packaging.requirements import Requirement

from cort_jax.errors import UserError
from cort_jax.tools.literals import read_pairs
from tests.tiny_tokenizer import make_tokenizer
from tests.tool_model import TEMPLATE, call
from tests.tools.exchanges import play, results, tool

PRINTED_CALL = "<tool_call>{{ call.function | tojson }}</tool_call>"
NAME, ARGUMENTS = "{{ call.function.name }}", "{{ call.function.arguments | tojson }}"
NO_CALLS = TEMPLATE.replace(f"{{% for call in message.tool_calls or [] %}}{PRINTED_CALL}{{% endfor %}}", "")
RESULT_IDS = TEMPLATE.replace("{{ message.content }}", "{{ message.content }}{{ message.tool_call_id }}")
TOKENIZERS = {
    "granite": make_tokenizer(
        "{% if tools %}Reply with <|tool_call|> and a JSON list.{% endif %}" + NO_CALLS,
        special=["<|tool_call|>"],
    ),
    "smollm": make_tokenizer("{% if tools %}Put calls in <tool_call></tool_call>.{% endif %}" + NO_CALLS),
    "llama": make_tokenizer(
        TEMPLATE.replace(PRINTED_CALL, f'{{"name": "{NAME}", "parameters": {ARGUMENTS}}}'),
        special=["<|python_tag|>"],
    ),
    "mistral": make_tokenizer(
        RESULT_IDS.replace(PRINTED_CALL, "[TOOL_CALLS][{{ call.function | tojson }}]"),
        special=["[TOOL_CALLS]"],
    ),
    "ministral": make_tokenizer(
        TEMPLATE.replace(PRINTED_CALL, f"[TOOL_CALLS]{NAME}[ARGS]{ARGUMENTS}"),
        special=["[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"],
    ),
    "olmo": make_tokenizer(
        TEMPLATE.replace(
            PRINTED_CALL,
            f"<function_calls>{NAME}({{% for key, value in call.function.arguments.items() %}}"
            "{{ key }}={{ value | tojson }}{% endfor %})</function_calls>",
        )
    ),
}
ONE, TWO = ({"name": "note", "arguments": {"text": text}} for text in ("one", "two"))


@tool
def note(text: str = "nothing", times: int = 1):
    return text * times


def tagged(body=None, name="note", **values):
    body = body or "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


def assert_malformed(episode):
    [result] = results(episode)
    assert result.startswith("{'error': ")
    assert episode.exchange.counts["malformed"] == 1


@pytest.mark.parametrize(
    ("family", "text", "expected"),
    [
        ("granite", f"<|tool_call|>{json.dumps([ONE, TWO])}", ["one", "two"]),
        ("granite", f"<tool_call>{json.dumps([ONE])}", ["one"]),
        ("smollm", call("note", text="one"), ["one"]),
        ("llama", '{"name": "note", "parameters": {"text": "one"}}', ["one"]),
        (
            "llama",
            '<|python_tag|>{"type": "function", "name": "note", "parameters": {"times": "2"}}',
            ["nothing" * 2],
        ),
        ("llama", f"{json.dumps(ONE)}; {json.dumps(TWO)}", ["one", "two"]),
        ("llama", '{"name": "Ada", "age": 36}', []),
        ("mistral", f"[TOOL_CALLS] {json.dumps([ONE, TWO])}", ["one", "two"]),
        (
            "ministral",
            '[TOOL_CALLS]note[ARGS]{"text": "one"}[TOOL_CALLS]note[CALL_ID]a1[ARGS]{}',
            ["one", "nothing"],
        ),
        ("olmo", '<function_calls>note(text="a)", times=2)\nnote()</function_calls>', ["a)a)", "nothing"]),
        ("olmo", "<function_calls>note(text='</function_calls>')</function_calls>", ["</function_calls>"]),
    ],
)
def test_each_familys_form_is_read(family, text, expected):
    episode = play(text, [note], TOKENIZERS[family])
    assert results(episode) == expected
    assert episode.last_text == episode.exchange.messages[0]["content"] == ("" if expected else text)


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("granite", "<|tool_call|>[]"),
        ("granite", f"<|tool_call|>{json.dumps(ONE)}, {json.dumps(TWO)}"),
        ("llama", '{"name": "note", "parameters": {"text": '),
        ("llama", "<|python_tag|>print(1)"),
        ("ministral", "[TOOL_CALLS]note[ARGS]"),
        ("olmo", '<function_calls>note("one")</function_calls>'),
        ("olmo", "<function_calls>note(text=one)</function_calls>"),
        ("olmo", "<function_calls>note(times=1+1)</function_calls>"),
        ("olmo", "<function_calls>note(times=1, times=2)</function_calls>"),
        ("olmo", "<function_calls>note(times=1)"),
        pytest.param("olmo", "<function_calls>note(text=" + "[" * 2000, id="olmo-deep"),
    ],
)
def test_a_broken_call_in_any_form_is_answered(family, text):
    assert_malformed(play(text, [note], TOKENIZERS[family]))


@pytest.mark.parametrize("spell", [repr, json.dumps])
def test_literals_are_read_as_python_and_json_write_them(spell):
    value = {"a b": [1, -2.5e-9, True, None, {}], "c": 'it\'s "so"\n\\ é', "d": "'", "e": []}
    text = f"x={spell(value)}, y = 2,) and more"
    assert read_pairs(text, 0, "=", ")") == ({"x": value, "y": 2}, text.index(" and more"))


def test_a_result_repeats_the_id_of_its_call():
    text = f"[TOOL_CALLS]{json.dumps([ONE | {'id': 'abcDEF123'}])}"
    assert "oneabcDEF123" in play([text, "Done."], [note], TOKENIZERS["mistral"]).exchange.text


def test_a_form_is_never_guessed():
    with pytest.raises(UserError, match="a form that we cannot read"):
        play("Hello.", [note], make_tokenizer(NO_CALLS))


def with_parser(tag):
    tokenizer = make_tokenizer(TEMPLATE.replace("tool_call>", "call>"))
    calls = {"open": f"<{tag}>", "close": f"</{tag}>", "repeats": True, "content": "json"}
    fields = {"tool_calls": calls, "content": {"close": "<|im_end|>", "content": "text"}}
    tokenizer.response_template = {"start_anchor": "<|im_start|>assistant\n", "fields": fields}
    return tokenizer


def test_the_tokenizers_parser_reads_any_other_form_if_it_passes_a_trial():
    episode = play(f"Wait.<call>{json.dumps(ONE)}</call>", [note], with_parser("call"))
    assert (results(episode), episode.last_text) == (["one"], "Wait.")
    assert_malformed(play("<call>{</call>", [note], with_parser("call")))
    with pytest.raises(UserError, match="does not read the calls that it prints"):
        play("Hello.", [note], with_parser("other"))


def test_transformers_is_new_enough_to_parse_with_schemas():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    [wanted] = [each for each in map(Requirement, project["dependencies"]) if each.name == "transformers"]
    assert list(wanted.specifier.filter(["5.13.0", "5.14.1", "5.15.0"])) == ["5.15.0"]


def show_with(hint):
    def show(value):
        return repr(value)

    show.__annotations__ = {"value": hint}
    return tool(show)


WRONG = object()


@pytest.mark.parametrize(
    ("hint", "written", "expected"),
    [
        (bool, "FALSE", False),
        (bool, "0", False),
        (bool, "no way", WRONG),
        (str | None, "None", None),
        (str | None, "12", "12"),
        (str, "None", "None"),
        (str, '"quoted"', '"quoted"'),
        (str, "  indented\n", "  indented\n"),
        (float, ".25", 0.25),
        (float, "1e999", WRONG),
        (int, "007", 7),
        (int, "3.0", 3),
        (int, "3.5", WRONG),
        (int, "true", WRONG),
        (int | str, "12", 12),
        (int | str, "007", "007"),
        (list[str], "['Ada', 'Bo']", ["Ada", "Bo"]),
        (list[str], "Ada", WRONG),
        (list[bool], '["false"]', [False]),
        (str | list[str], "12345", "12345"),
        (str | list[str], "['Ada']", ["Ada"]),
        (dict[str, int], "{'a': '1'}", {"a": 1}),
        (tuple[int, str], "(1, 'a')", [1, "a"]),
        (Literal["1", "2"], "1", "1"),
        (Literal["up", "down"], "left", WRONG),
        (Any, "[1, null]", [1, None]),
        (list, "[" * 600 + "]" * 600, WRONG),
    ],
    ids=lambda value: f"{value!s:.16}" if value is not WRONG else "wrong",
)
def test_a_value_in_tags_takes_the_type_of_its_schema(hint, written, expected):
    episode = play(tagged(name="show", value=written), [show_with(hint)])
    if expected is WRONG:
        assert_malformed(episode)
    else:
        assert results(episode) == [repr(expected)]


@pytest.mark.parametrize(
    ("hint", "written", "expected"),
    [
        (bool, "false", False),
        (int, "12", 12),
        (str, 12, "12"),
        (str | None, "None", "None"),
        (int, None, WRONG),
    ],
    ids=lambda value: f"{value!s:.16}" if value is not WRONG else "wrong",
)
def test_so_does_a_value_in_json(hint, written, expected):
    episode = play(call("show", value=written), [show_with(hint)])
    if expected is WRONG:
        assert_malformed(episode)
    else:
        assert results(episode) == [repr(expected)]


@pytest.mark.parametrize(
    "text", ["a </parameter> b", "a </tool_call> b", "a </think> b", "<think> <tool_call>"]
)
@pytest.mark.parametrize("write", [tagged, call])
@pytest.mark.parametrize("thinking", ["", "<think>Use <tool_call>.</think>\n"])
def test_an_argument_may_spell_a_tag(text, write, thinking):
    assert results(play(thinking + write(name="note", text=text), [note])) == [text]


@pytest.mark.parametrize(
    "written", [{"arguments": json.dumps({"text": "one"})}, {"parameters": {"text": "one"}}], ids=str
)
def test_arguments_may_be_json_text_or_have_their_other_name(written):
    assert results(play(f"<tool_call>{json.dumps({'name': 'note', **written})}</tool_call>", [note])) == [
        "one"
    ]


def test_a_stray_end_of_thinking_undoes_no_call():
    assert results(play(call("note", text="one") + "</think>", [note])) == ["one"]


@pytest.mark.parametrize(
    "text",
    [
        tagged("<parameter=text>\na\n</parameter>\n<parameter=times>\n2\n"),
        tagged("<parameter=text>\na\n<parameter=times>\n2\n</parameter>\n"),
        tagged("<parameter=text>\na\n</parameter>\n</function>\n<function=note>\n"),
        tagged("<parameter=text>\na\n</parameter>\n<parameter=text>\nb\n</parameter>\n"),
        tagged("text: a\n"),
        tagged(text="a</parameter></function></tool_call>b"),
        tagged(text="a").removeprefix("<tool_call>"),
        '<tool_call>{"name": "note", "text": "a"}</tool_call>',
        '<tool_call>{"name": "note", "arguments": {"text": "a", "text": "b"}}</tool_call>',
        '<tool_call>{"name": "note", "arguments": {"other": ' + "[" * 600 + "]" * 600 + "}}</tool_call>",
        "<think>I will call it.\n" + call("note", text="a"),
    ],
    ids=range(11),
)
def test_no_tool_runs_on_part_of_a_call(text):
    assert_malformed(play(text, [note]))


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        ([{"type": "text", "text": "One.\n"}, {"type": "text", "text": "Two."}], "One.\nTwo."),
        (
            [{"type": "text", "text": "A cat: "}, {"type": "image", "image": b"0"}],
            "A cat: [The image cannot be shown.]",
        ),
        ([{"type": "text", "text": "a", "page": 2}], "[{'type': 'text', 'text': 'a', 'page': 2}]"),
        ([], "[]"),
    ],
)
def test_a_list_of_text_blocks_is_read_as_its_text(returned, expected):
    @tool
    def page():
        return returned

    assert results(play(call("page"), [page])) == [expected]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (call("note", times=36), ""),
        (call("note", times=36)[:-14], ""),
        ("<think>Hm.</think>Wait.\n" + call("note", text="</think>36"), "<think>Hm.</think>Wait."),
    ],
    ids=["whole", "cut_off", "with_text"],
)
def test_a_call_is_no_part_of_the_answer(text, left):
    assert play(text, [note], max_turns=1).last_text == left


@pytest.mark.peers
@pytest.mark.parametrize(
    "name",
    [
        *("llama3_1", "llama3_2", "mistral_7b_v0_3", "mistral_nemo", "mistral_medium_3_5"),
        *("qwen3_coder", "olmo3_instruct"),
    ],
)
def test_the_calls_that_real_templates_print_are_read(name):
    import trl

    template = (Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").read_text()
    tokenizer = make_tokenizer(template.replace("<|eot_id|>", "<|im_end|>").replace("</s>", "<|im_end|>"))
    tokenizer.bos_token = "<|endoftext|>"
    question = [{"role": "user", "content": "Go."}]
    reply = {"role": "assistant", "content": "", "tool_calls": [{"id": "abcDEF123", "function": ONE}]}
    prompt = tokenizer.apply_chat_template(question, tokenize=False, add_generation_prompt=True)
    turn = tokenizer.apply_chat_template([*question, reply], tokenize=False).removeprefix(prompt)
    assert results(play(turn.partition("<|im_end|>")[0], [note], tokenizer)) == ["one"]
