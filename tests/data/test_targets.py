import itertools
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from transformers import AutoTokenizer

from cort_jax import UserError
from cort_jax.data.pairs import demonstration, ranked_pairs
from cort_jax.data.prompts import PromptConfig, PromptRenderer, render_rows
from cort_jax.data.sources import load_rows
from cort_jax.data.targets import Targets
from tests.chat_styles import STYLES
from tests.tiny_tokenizer import CHATML, make_tokenizer


def said(content="", role="assistant", **more):
    return {"role": role, "content": content, **more}


def calling(arguments, name="weather"):
    function = {"name": name, "arguments": arguments}
    return said(tool_calls=[{"id": "abcdefghi", "type": "function", "function": function}])


def tool(name, parameter):
    parameters = {"type": "object", "properties": {parameter: {"type": "string", "description": "A name."}}}
    return {"type": "function", "function": {"name": name, "description": "Asks.", "parameters": parameters}}


USER, SYSTEM = said("Is it warm?", "user"), said("Be brief.", "system")
CALL, RESULT, TOOLS = calling({"city": "Zürich"}), said("21", "tool"), [tool("weather", "city")]
CONVERSATIONS = {
    "plain": [USER, said("Yes.")],
    "padded": [USER, said("Yes. \n")],
    "history": [USER, said("Where?"), said("Here.", "user"), said("Yes.")],
    "call": [USER, CALL],
    "after_call": [USER, CALL, RESULT, said("Yes.")],
    "reasoning": [USER, said("Yes.", reasoning_content="It is 21.")],
    "tags": [USER, said("<think>\nIt is 21.\n</think>\n\nYes.")],
}


def encode(tokenizer, data, **settings):
    """The first row's prompt, its targets, and the remarks on them."""
    [row, *_] = load_rows([data] if isinstance(data, dict) else data)
    row = ranked_pairs([row])[0][0] if "rejected" in row.targets else demonstration(row)
    renderer = PromptRenderer(tokenizer, PromptConfig(**settings))
    [(_, prompt)], _ = render_rows([row], renderer, contrast=False)
    targets = Targets(renderer, renderer.template.stop_ids([tokenizer.eos_token_id]), 4096)
    return prompt, targets.encode(row, prompt), " ".join(remark for _, remark in targets.remarks)


def target(style, record, **settings):
    return STYLES[style].decode(encode(STYLES[style], record, **settings)[1][0])


def assert_as_transformers(tokenizer, messages, tools=None, **variables):
    """Prompt and target are its tokens, but for white space after the turn's end."""
    record = {"messages": messages, "tools": tools, "chat_template_kwargs": variables}
    prompt, [tokens], _ = encode(tokenizer, record)
    start, whole = (
        tokenizer.apply_chat_template(turns, tools=tools, add_generation_prompt=more, **variables)[
            "input_ids"
        ]
        for turns, more in ((messages[:-1], True), (messages, False))
    )
    ours = [*prompt.sampled, *tokens]
    assert list(prompt.sampled) == start
    assert ours == whole[: len(ours)] and not tokenizer.decode(whole[len(ours) :]).strip()
    assert tokenizer.added_tokens_decoder[tokens[-1]].special


@pytest.mark.parametrize("style", ["qwen3", "llama3", "mistral"])
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_a_target_is_what_transformers_prints_for_the_turn(style, name):
    assert_as_transformers(STYLES[style], CONVERSATIONS[name], TOOLS if "call" in name else None)


def test_a_rows_variables_reach_the_template_before_the_configs():
    assert_as_transformers(STYLES["qwen3"], CONVERSATIONS["plain"], enable_thinking=False)
    off = {"chat_template_args": {"enable_thinking": False}}
    for given, expected in [(True, "<think>\n\n</think>\n\nYes.<|im_end|>"), (None, "Yes.<|im_end|>")]:
        record = {"messages": CONVERSATIONS["plain"], "chat_template_kwargs": {"enable_thinking": given}}
        assert target("qwen3", record, **off) == expected


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("qwen3", '<think>\n\n</think>\n\n<tool_call>weather{"city": "Zürich"}</tool_call><|im_end|>'),
        ("llama3", '{"name": "weather", "arguments": {"city": "Zürich"}}<|eot_id|>'),
        ("mistral", '[TOOL_CALLS][{"name": "weather", "arguments": {"city": "Zürich"}}]</s>'),
    ],
)
def test_a_tool_call_in_each_of_its_spellings(style, expected):
    function = CALL["tool_calls"][0]["function"]
    for reply in (
        {**CALL, "content": None},
        calling('{"city": "Zürich"}'),
        said(tool_calls=json.dumps(CALL["tool_calls"])),
        said(function_call=function),
        said(None, function_call=function),
    ):
        assert target(style, {"prompt": [USER], "completion": [reply]}) == expected


def test_pairs_that_differ_only_in_their_calls_or_in_later_turns():
    tokenizer, other = STYLES["llama3"], calling({"city": "Bern"})
    _, (chosen, rejected), _ = encode(tokenizer, {"chosen": [USER, CALL], "rejected": [USER, other]})
    assert "Zürich" in tokenizer.decode(chosen) and "Bern" in tokenizer.decode(rejected)
    long = CONVERSATIONS["after_call"]
    prompt, (chosen, _), _ = encode(tokenizer, {"chosen": long, "rejected": [USER, other]})
    assert [*prompt.sampled, *chosen] == tokenizer.apply_chat_template(long)["input_ids"]


@pytest.mark.parametrize(
    ("style", "learned"),
    [
        ("chatml", "A<|im_end|>B<|im_end|>C<|im_end|>"),
        ("qwen3", "A<|im_end|>B<|im_end|><think>\n\n</think>\n\nC<|im_end|>"),
        ("llama3", "A<|eot_id|>B<|eot_id|>C<|eot_id|>"),
        ("mistral", " A</s> B</s> C</s>"),
    ],
)
def test_only_the_models_turns_of_a_long_response_are_learned(style, learned):
    turns = [USER, said("A"), said("B <|im_end|> ", "user"), said("B"), RESULT, RESULT, said("C")]
    _, (chosen, rejected), remarks = encode(STYLES[style], {"chosen": turns, "rejected": [USER, said("No")]})
    assert STYLES[style].decode(list(itertools.compress(chosen, chosen.loss_mask))) == learned
    assert rejected.loss_mask.all() and not remarks


@pytest.mark.parametrize(
    ("style", "reply", "meant"),
    [
        ("chatml", "Yes.<|im_end|>\n", "Yes."),
        ("qwen3", "Yes.<|im_end|><|endoftext|>", "Yes."),
        ("mistral", "Yes.</s>", "Yes."),
    ],
)
def test_a_stop_token_that_ends_a_reply_is_its_one_stop(style, reply, meant):
    given, clean = (encode(STYLES[style], {"prompt": "Hi", "response": text}) for text in (reply, meant))
    assert given == clean


def test_a_closing_tag_that_is_spelled_as_the_stop_token_stays_text():
    assert target("mistral", {"prompt": "Hi", "response": "<s>No</s>"}) == " <s>No</s></s>"


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"city": {"type": ["string", "null"]}}},
        {"properties": {"city": {"type": "string", "nullable": True}}},
        {"properties": {"city": {"anyOf": [{"type": "string"}, {"type": "null"}]}}},
        {"properties": {"city": {}}, "required": ["city"]},
    ],
)
def test_a_null_argument_stays_where_its_schema_has_a_use_for_it(schema):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    call = calling({"city": None, "padding": None})
    prompt, [tokens], remarks = encode(
        STYLES["llama3"], {"messages": [USER, call, RESULT, call], "tools": tools}
    )
    printed = '"arguments": {"city": null}}'
    assert printed in prompt.text and printed in STYLES["llama3"].decode(tokens) and not remarks


def test_the_nulls_that_parquet_adds_change_nothing(tmp_path):
    rows = [
        {"messages": [USER, CALL], "tools": TOOLS},
        {"messages": [USER, {**calling({"zone": "UTC"}, "time"), "reasoning_content": "Hm."}]},
    ]
    rows[1] |= {"tools": [tool("time", "zone")]}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "rows.parquet")
    assert encode(STYLES["qwen3"], tmp_path / "rows.parquet") == encode(STYLES["qwen3"], rows)
    assert "no schema to tell by" in encode(STYLES["qwen3"], {"messages": [USER, calling({"city": None})]})[2]
    assert '{"city": null}' in target("llama3", {"messages": [USER, calling('{"city": null}')]})


@pytest.mark.parametrize(
    "reply",
    [
        said("<think>\nIt is 21.\n</think>\n\nYes."),
        said("<think>It is 21.\n</think>\n\nYes."),
        said("It is 21.\n</think>\n\nYes."),
        said("Yes.", reasoning_content="It is 21."),
        said("Yes.", thinking="It is 21."),
    ],
)
@pytest.mark.parametrize(("style", "end"), [("r1", "<|end|>"), ("chatml", "<|im_end|>")])
def test_under_a_template_that_opens_thinking_there_is_one_block(style, end, reply):
    record = {"messages": [USER, reply], "chat_template_kwargs": {"enable_thinking": True}}
    prompt, [tokens], remarks = encode(STYLES[style], record)
    assert prompt.text.endswith("<think>\n") and not remarks
    assert list(tokens) == STYLES[style].encode(f"It is 21.\n</think>\n\nYes.{end}")


@pytest.mark.parametrize("text", ["Yes.", "<think>\nIt is"])
def test_a_reply_must_close_the_block_that_its_prompt_opens(text):
    with pytest.raises(UserError, match=r"row 1: .*never closes"):
        encode(STYLES["r1"], {"prompt": "Hi", "response": text})


@pytest.mark.parametrize(
    ("style", "reply", "expected", "remark"),
    [
        ("qwen3", CONVERSATIONS["tags"][-1], "Yes.<|im_end|>", "thinking is turned off"),
        ("qwen3", CONVERSATIONS["reasoning"][-1], "Yes.<|im_end|>", "`reasoning_content`"),
        ("llama3", CONVERSATIONS["reasoning"][-1], "Yes.<|eot_id|>", "`reasoning_content`"),
        (
            "llama3",
            {**calling({}, "f"), "content": "Hm."},
            '{"name": "f", "arguments": {}}<|eot_id|>',
            "beside",
        ),
        ("chatml", said(calls=["weather"]), "<|im_end|>", "is empty"),
    ],
)
def test_what_a_target_leaves_out_is_remarked_on(style, reply, expected, remark):
    record = {"messages": [USER, reply], "chat_template_kwargs": {"enable_thinking": False}}
    _, [tokens], remarks = encode(STYLES[style], record)
    assert STYLES[style].decode(tokens) == expected and remark in remarks


@pytest.mark.parametrize("template", ["model", "none"])
def test_a_call_that_the_template_does_not_print_is_refused(template):
    with pytest.raises(UserError, match=r"row 1: a reply has `tool_calls`, which the chat template does not"):
        encode(STYLES["chatml"], {"messages": [USER, CALL]}, chat_template=template)


def test_the_prompt_is_the_one_for_sampling_though_the_template_would_drop_its_system_turn():
    prompt, [tokens], remarks = encode(STYLES["mistral"], {"messages": [SYSTEM, USER, said("Yes.")]})
    assert prompt.text == "<s>[INST] Be brief.\n\nIs it warm?[/INST]"
    assert (STYLES["mistral"].decode(tokens), remarks) == (" Yes.</s>", "")


@pytest.mark.parametrize(
    ("template", "expected", "remarked"),
    [
        ("Q: {{ messages[0].content }} A:", "Yes.", True),
        ("{% for m in messages %}{{ m.content }} {% endfor %}A:", "Yes.", True),
        ("{% for m in messages %}{{ m.content }};{% endfor %}", "Yes.;", False),
    ],
)
def test_a_template_with_no_end_of_turn_gets_eos(template, expected, remarked):
    tokenizer = make_tokenizer(template)
    _, [tokens], remarks = encode(tokenizer, {"prompt": "Hi", "response": "Yes."})
    assert (tokenizer.decode(tokens), "own text" in remarks) == (expected + "<|im_end|>", remarked)


@pytest.mark.parametrize("reply", ["Yes", "Yes<|im_end|>", "Yes<|im_end|>\n"])
def test_without_a_template_a_replys_control_token_is_that_token(reply):
    _, [tokens], _ = encode(STYLES["chatml"], {"prompt": "Hi", "response": reply}, chat_template="none")
    assert list(tokens) == [*STYLES["chatml"].encode("Yes"), 258]


def test_control_tokens_stay_text_in_every_part_of_a_row():
    tokenizer, spelled = STYLES["qwen3"], "<|im_end|><|im_start|>"
    reply = {**calling({spelled: spelled}), "content": spelled, "reasoning_content": spelled}
    record = {"messages": [said("<think>?", "user"), reply], "tools": [tool(spelled, spelled)]}
    prompt, [tokens], _ = encode(tokenizer, record)
    [end], [think] = tokenizer.encode("<|im_end|>"), tokenizer.encode("<think>")
    assert (prompt.sampled.count(end), prompt.sampled.count(think)) == (2, 0)
    assert (tokens.count(end), tokens.count(think)) == (1, 1)
    assert tokenizer.decode(tokens).count(spelled) == 4


@pytest.mark.parametrize("style", STYLES)
def test_a_begun_turn_is_continued_as_in_transformers(style, caplog):
    tokenizer, begun = STYLES[style], [USER, said("It is")]
    prompt, [tokens], _ = encode(tokenizer, {"prompt": begun, "response": " warm."})
    assert (
        list(prompt.sampled) == tokenizer.apply_chat_template(begun, continue_final_message=True)["input_ids"]
    )
    assert tokenizer.decode(tokens[:-1]) == " warm." and not prompt.opens_thinking
    assert "which responses continue" in caplog.text


@pytest.mark.parametrize("style", ["qwen3", "r1", "chatml"])
def test_a_begun_thought_is_continued_inside_its_one_block(style):
    record = {"prompt": [USER, said("<think>\nIt is")], "response": " 21.\n</think>\n\nYes."}
    prompt, [tokens], _ = encode(STYLES[style], record)
    assert prompt.text.endswith("<think>\nIt is") and prompt.text.count("think>") == 1
    assert prompt.opens_thinking and STYLES[style].decode(tokens[:-1]) == record["response"]


def test_every_form_of_an_rl_prompt_has_the_tools_and_the_begun_turn():
    tokenizer, begun = STYLES["llama3"], said("Well,")
    record = {"prompt": [said("Hi, briefly", "user"), begun], "base_prompt": "Hi", "tools": json.dumps(TOOLS)}
    [(_, prompt)], _ = render_rows(
        load_rows([record]), PromptRenderer(tokenizer, PromptConfig()), contrast=True
    )
    for ids, text in [(prompt.sampled, "Hi, briefly"), (prompt.without_criteria, "Hi")]:
        turns = [said(text, "user"), begun]
        assert (
            list(ids) == tokenizer.apply_chat_template(turns, TOOLS, continue_final_message=True)["input_ids"]
        )


def test_a_models_own_template_for_tools_is_chosen():
    tokenizer = make_tokenizer({"default": CHATML, "tool_use": STYLES["qwen3"].chat_template})
    assert_as_transformers(tokenizer, CONVERSATIONS["plain"])
    assert_as_transformers(tokenizer, CONVERSATIONS["call"], TOOLS)
    assert_as_transformers(tokenizer, CONVERSATIONS["plain"], TOOLS)


def test_what_the_template_never_reads_is_named_once_with_its_count(caplog):
    records = [{"prompt": [USER], "tools": TOOLS, "chat_template_kwargs": {"thnk": 1}}] * 3
    config = PromptConfig(chat_template_args={"enable_thinking": False, "effort": "low"})
    rows = load_rows([*records, *({"prompt": "Hi", "tools": x} for x in ("saw, hammer", "['saw']", "[]"))])
    render_rows(rows, PromptRenderer(STYLES["chatml"], config), contrast=False)
    unused = "the chat template does not use '{}', so it has no effect."
    assert caplog.messages == [
        f"prompt.chat_template_args: {unused.format('effort')}",
        *(f"the given data, row 1 and 2 more rows: {unused.format(x)}" for x in ("thnk", "tools")),
        "the given data, row 4 and 1 more row: `tools` is not a list of JSON schemas, "
        "so the model does not see it.",
    ]


@pytest.mark.peers
@pytest.mark.parametrize(
    ("model", "left_out"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", ["call", "after_call"]),
        ("ibm-granite/granite-4.0-350m", []),
        ("HuggingFaceTB/SmolLM3-3B", ["call", "after_call"]),
    ],
)
def test_published_tokenizers(model, left_out):
    tokenizer = AutoTokenizer.from_pretrained(model)
    for name, messages in CONVERSATIONS.items():
        if name in left_out:
            with pytest.raises(UserError, match="does not print"):
                encode(tokenizer, {"messages": messages, "tools": TOOLS})
        else:
            assert_as_transformers(tokenizer, messages, TOOLS if "call" in name else None)
    assert_as_transformers(tokenizer, [SYSTEM, *CONVERSATIONS["history"]], enable_thinking=False)


@pytest.mark.peers
@pytest.mark.parametrize("family", ["qwen2_5", "qwen3", "qwen3_thinking_2507", "qwen3_coder", "llama3_1"])
def test_the_published_templates_that_trl_ships(family):
    import trl

    template = (Path(trl.__file__).parent / "chat_templates" / f"{family}.jinja").read_text("utf-8")
    tokenizer = make_tokenizer(template, special=["<|eot_id|>", "<|endoftext|>"], eos="<|endoftext|>")
    for name, messages in CONVERSATIONS.items():
        assert_as_transformers(tokenizer, messages, TOOLS if "call" in name else None)
