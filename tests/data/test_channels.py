"""The channels of gpt-oss and Gemma 4, under short templates of ours and under the published ones."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cort_jax import UserError
from cort_jax.data.prompts import PromptConfig, PromptRenderer
from cort_jax.data.token_ends import TokenEnds
from cort_jax.engine.config import EngineConfig
from cort_jax.judges.calls import Request
from cort_jax.judges.config import JudgeConfig
from cort_jax.judges.local import LocalBackend
from cort_jax.verifiers.thinking import visible_text
from tests.data.test_targets import CALL, TOOLS, USER, encode, said
from tests.tiny_models import write_tiny_model
from tests.tiny_tokenizer import make_tokenizer
from tests.tools.exchanges import play, results, tool

HARMONY = (
    "{% for tool in tools or [] %}<|start|>developer<|message|>{{ tool.function.description }}<|end|>"
    "{% endfor %}{% for m in messages %}"
    "{% if m.tool_calls %}{% set call = m.tool_calls[0].function %}<|start|>assistant "
    "to=functions.{{ call.name }}<|channel|>commentary json<|message|>{{ call.arguments | tojson }}<|call|>"
    "{% elif m.role == 'tool' %}<|start|>functions.{{ loop.previtem.tool_calls[0].function.name }} "
    "to=assistant<|channel|>commentary<|message|>{{ m.content | tojson }}<|end|>"
    "{% elif m.role == 'user' %}<|start|>user<|message|>{{ m.content }}<|end|>{% else %}"
    "{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "<|start|>assistant<|channel|>final<|message|>{{ m.content }}"
    "{{ '<|return|>' if loop.last else '<|end|>' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
GEMMA = (
    "{% for tool in tools or [] %}{{ tool.function.description }}{% endfor %}{% for m in messages %}"
    "{% if m.role == 'user' %}<|turn>user\n{{ m.content }}<turn|>\n<|turn>model\n"
    "{% elif m.tool_calls %}{% for call in m.tool_calls %}<|tool_call>call:{{ call.function.name }}"
    "{% for key, value in call.function.arguments.items() %}{{ '{' + key }}:<|\"|>{{ value }}<|\"|>}"
    "{% endfor %}<tool_call|>{% endfor %}{% if loop.last %}<|tool_response>{% endif %}"
    "{% elif m.role == 'tool' %}<|tool_response>response:{{ m.name }}{value:<|\"|>{{ m.content }}<|\"|>}"
    "<tool_response|>{% else %}{{ m.content }}<turn|>\n{% endif %}{% endfor %}"
)
GEMMA_TOKENS = ["<|turn>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>"]
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
NEXT = "<|end|><|start|>assistant"
THOUGHT = "<|channel>thought\n"
RESULT = said("21", "tool", name="weather")


def tokenizer_of(template):
    """The token that ends a turn with calls is spelled `<|im_end|>`, which is where `play` stops."""
    if template.endswith(".jinja"):
        import trl

        template = (Path(trl.__file__).parent / "chat_templates" / template).read_text()
    if "<|start|>" in template:
        special = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|constrain|>", "<|call|>"]
        return make_tokenizer(template.replace("<|call|>", "<|im_end|>"), special=special, eos="<|return|>")
    template = template.replace("<|tool_response>", "<|im_end|>")
    return make_tokenizer(template, special=[*GEMMA_TOKENS, '<|"|>'], eos="<turn|>")


def templates(own, *published):
    named = [pytest.param(f"{name}.jinja", id=name, marks=pytest.mark.peers) for name in published]
    return pytest.mark.parametrize("template", [pytest.param(own, id="own"), *named])


harmony = templates(HARMONY, "gptoss")
gemma = templates(GEMMA, "gemma4", *(f"gemma4_v{version}" for version in (3, 4, 5, 7, 8, 9, 10)))


@tool
def note(text: str, times: int = 1):
    return text * times


@tool
def count(words: list[str]):
    return len(words)


def learned(template, *messages, **variables):
    """The text of the tokens that count in the loss, and the remarks."""
    tokenizer = tokenizer_of(template)
    record = {"messages": list(messages), "tools": TOOLS, "chat_template_kwargs": variables}
    _, [target], remarks = encode(tokenizer, record)
    kept = [token for token, counts in zip(target, target.loss_mask, strict=True) if counts]
    return tokenizer.decode(kept), remarks


@pytest.mark.parametrize(
    ("template", "written", "text", "answer"),
    [
        (HARMONY, f"{ANALYSIS}Hm.{NEXT}{FINAL}Yés.", "<think>Hm.</think>Yés.", "Yés."),
        (HARMONY, f"{FINAL}Yes.", "Yes.", "Yes."),
        (HARMONY, f"{ANALYSIS}It is 4", "<think>It is 4", ""),
        (HARMONY, f"{ANALYSIS}Hm.{NEXT}<|channel|>fin", "<think>Hm.</think>", ""),
        (HARMONY, f"{FINAL}No.{NEXT}{ANALYSIS}Hm", "No.\n<think>Hm", ""),
        (HARMONY, f"more.{NEXT}{FINAL}Yes.", "more.</think>Yes.", "Yes."),
        (HARMONY, "the end of a begun answer", "the end of a begun answer", "the end of a begun answer"),
        (GEMMA, f"{THOUGHT}thought so\n<channel|>Yés.", "<think>thought so\n</think>Yés.", "Yés."),
        (GEMMA, f"{THOUGHT}It is 4", "<think>It is 4", ""),
        (GEMMA, "thought\n", "thought\n", "thought\n"),
    ],
    ids=range(10),
)
def test_rewards_see_thinking_in_the_usual_tags_and_no_header(template, written, text, answer):
    tokenizer = tokenizer_of(template)
    controls = PromptRenderer(tokenizer, PromptConfig()).template.controls
    tokens = tokenizer.encode(written)
    assert controls.decode(tokens) == text
    assert visible_text(text) == answer
    ends = TokenEnds(controls.decode, tokenizer.encode("a")[0], controls.channels.shown)(tokens, text)
    assert len(ends) == len(tokens) and ends[-1] == len(text)
    if answer:  # in this tokenizer a byte is a token, and those of the answer come last
        assert ends[-len(answer.encode())] == len(text) - len(answer) + 1


@pytest.mark.parametrize(
    ("template", "text", "written"),
    [
        (HARMONY, "", FINAL),
        (HARMONY, "<think>Hm.</think>Yes.", f"{ANALYSIS}Hm.{NEXT}{FINAL}Yes."),
        (GEMMA, "Yes.", "Yes."),
        (GEMMA, "<think>Hm.</think>Yes.", f"{THOUGHT}Hm.<channel|>Yes."),
    ],
    ids=range(4),
)
def test_a_given_reply_gets_the_tokens_that_the_model_would_write(template, text, written):
    tokenizer = tokenizer_of(template)
    assert PromptRenderer(tokenizer, PromptConfig()).encode_replies([text]) == [tokenizer.encode(written)]


@harmony
@pytest.mark.parametrize("reply", [said("<think>\nHm.\n</think>\n\nYes."), said("Yes.", thinking="Hm.")])
def test_gpt_oss_learns_thinking_in_its_channel(template, reply):
    assert learned(template, USER, reply) == (f"{ANALYSIS}Hm.{NEXT}{FINAL}Yes.<|return|>", "")


@gemma
@pytest.mark.parametrize("reply", [said("<think>\nHm.\n</think>\n\nYes."), said("Yes.", reasoning="Hm.")])
def test_gemma_learns_thinking_in_its_channel(template, reply):
    expected = f"{THOUGHT}Hm.\n<channel|>Yes.<turn|>", ""
    assert learned(template, USER, reply, enable_thinking=True) == expected
    assert learned(template, USER, said("Yes."), enable_thinking=False) == ("Yes.<turn|>", "")


@gemma
def test_gemma_learns_thinking_after_a_tools_result(template):
    text, remarks = learned(
        template, USER, CALL, RESULT, said("<think>Hm.</think>Yes."), enable_thinking=True
    )
    assert (text.removeprefix(THOUGHT), remarks) == ("Hm.\n<channel|>Yes.<turn|>", "")


@harmony
def test_gpt_oss_learns_no_token_of_another_speaker(template):
    tokenizer = tokenizer_of(template)
    record = {"chosen": [USER, CALL, RESULT, said("Yes."), USER, said("No.")], "rejected": [USER, said("?")]}
    _, [target, _], _ = encode(tokenizer, record)
    others = [tokenizer.decode(target[span.start : span.stop]) for span in target.by_others]
    assert others == [
        f'<|start|>functions.weather to=assistant<|channel|>commentary<|message|>"21"{NEXT}',
        f"<|end|><|start|>user<|message|>Is it warm?{NEXT}",
    ]


@harmony
@pytest.mark.parametrize(
    "header",
    [
        " to=functions.note<|channel|>commentary json",
        "<|channel|>commentary to=functions.note <|constrain|>json",
    ],
)
def test_gpt_oss_calls_a_tool_and_reads_a_result_under_its_name(template, header):
    tokenizer = tokenizer_of(template)
    turns = [f'{ANALYSIS}Ask.{NEXT}{header}<|message|>{{"text": "<|end", "times": 2}}', f"{FINAL}Done."]
    episode = play(turns, [note], tokenizer)
    assert (results(episode), episode.last_text) == (["<|end<|end"], "Done.")
    assert episode.exchange.messages[0]["reasoning_content"] == "Ask."
    given = episode.parts.tool_format.tokens([said("<|end|>", "tool", name="note")], episode.exchange.row)
    expected = f'<|start|>functions.note to=assistant<|channel|>commentary<|message|>"<|end|>"{NEXT}'
    assert tokenizer.decode(given) == expected
    assert given.count(tokenizer.convert_tokens_to_ids("<|end|>")) == 1


@gemma
def test_gemma_calls_tools_and_reads_results_under_their_names(template):
    tokenizer = tokenizer_of(template)
    quoted = '<|"|>{}<|"|>'.format
    calls = f"note{{text:{quoted('a,b:}')},times:2}}", f"count{{words:[{quoted('x')},{quoted('')}]}}"
    turn = f"{THOUGHT}Ask.<channel|>" + "".join(f"<|tool_call>call:{each}<tool_call|>" for each in calls)
    episode = play([turn, "Done."], [note, count], tokenizer)
    assert (results(episode), episode.last_text) == (["a,b:}a,b:}", "2"], "Done.")
    given = episode.parts.tool_format.tokens(episode.exchange.messages[1:3], episode.exchange.row)
    assert tokenizer.decode(given) == (
        f"response:note{{value:{quoted('a,b:}a,b:}')}}}<tool_response|>"
        f"<|im_end|>response:count{{value:{quoted('2')}}}<tool_response|>"
    )


@pytest.mark.parametrize(
    ("template", "turn"),
    [
        (HARMONY, '<|channel|>commentary to=functions.note<|message|>{"text": '),
        (HARMONY, f'<|channel|>commentary to=functions.note<|message|>{{"text": "a"}}{NEXT}{FINAL}Done.'),
        (GEMMA, '<|tool_call>call:note{text:<|"|>a}<tool_call|>'),
        (GEMMA, "<|tool_call>note{}<tool_call|>"),
    ],
    ids=range(4),
)
def test_a_broken_call_is_answered(template, turn):
    episode = play(turn, [note], tokenizer_of(template))
    assert episode.exchange.counts["malformed"] == len(results(episode)) == 1


@pytest.mark.peers
def test_gemmas_first_template_which_cannot_print_a_tools_turn_is_refused():
    with pytest.raises(UserError, match="cannot do tools"):
        play("Hello.", [note], tokenizer_of("gemma4_v2.jinja"))


@pytest.mark.slow
def test_gpt_oss_gives_a_verdict_after_the_header_of_its_answer(tmp_path):
    tokenizer = tokenizer_of(HARMONY)
    write_tiny_model(tmp_path, "gpt_oss", vocab_size=len(tokenizer))
    tokenizer.save_pretrained(tmp_path)
    backend = LocalBackend(JudgeConfig(model=str(tmp_path)), EngineConfig())
    seen = []

    def next_logits(decoder, groups, ids):
        seen.extend([*group.prompt, *group.responses[0]] for group in groups)
        return {(0, 0): np.zeros(len(ids))}

    backend.passes = SimpleNamespace(next_logits=next_logits)
    backend.decide([Request([USER])], lambda replies: None)
    assert seen == [tokenizer.encode(f"<|start|>user<|message|>Is it warm?{NEXT}{FINAL}")]
