"""Chat rows from the config to the tokens, and from sampled tokens to the text that rewards see."""

import gzip
import json

import pytest
import yaml

import cort_jax
from cort_jax.algorithms.policy import Policy
from cort_jax.config import load_config
from cort_jax.data.sources import load_rows
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.trajectory import Trajectory
from cort_jax.instruments.given_responses import encode_responses
from cort_jax.judges.config import ChatConfig
from cort_jax.judges.local import LocalBackend
from cort_jax.models.hub import open_model
from cort_jax.verifiers.thinking import visible_text
from tests.chat_styles import LLAMA3, QWEN3
from tests.data.test_targets import CALL, TOOLS, USER, said
from tests.tiny_models import write_config, write_tiny_model
from tests.tiny_runs import RUBRIC, Runs, column
from tests.tiny_tokenizer import make_tokenizer

TAGS = ["<think>", "</think>", "<answer>", "</answer>", "<|eot_id|>", "<|endoftext|>", "[THINK]", "[/THINK]"]


@pytest.fixture(scope="module")
def base_model(tmp_path_factory):
    """Its EOS is not its template's end of turn, and its tags are special tokens. It has no weights."""
    folder = write_config(tmp_path_factory.mktemp("base"), vocab_size=320, eos_token_id=264)
    make_tokenizer(QWEN3, special=TAGS, eos="<|endoftext|>").save_pretrained(folder)
    return folder


def response(model, sampled, *overrides):
    policy = Policy(open_model(str(model)), load_config({}, overrides))
    [example] = policy.examples(load_rows([{"prompt": "Hi"}]), 0)
    tokens = policy.files.tokenizer.encode(sampled)
    return policy.collector.response_text(example.prompt, tokens)


def test_special_tags_are_kept_and_the_thinking_is_not_graded(base_model):
    text = response(base_model, "<think>3?</think><answer>4</answer><|im_start|><|im_end|>")
    assert (text, visible_text(text)) == ("<think>3?</think><answer>4</answer>", "<answer>4</answer>")
    assert response(base_model, "[THINK]3?[/THINK]4") == "<think>3?</think>4"


@pytest.mark.parametrize("stop", ["</answer>", "END", "<|eot_id|>"])
def test_include_stop_keeps_the_stop_string_and_nothing_after_it(base_model, stop):
    sampled, setting = f"<answer>4{stop}.", f"rollout.stop=['{stop}', '.']"
    assert response(base_model, sampled, setting) == "<answer>4"
    assert response(base_model, sampled, setting, "rollout.include_stop=true") == f"<answer>4{stop}"
    with pytest.raises(cort_jax.UserError, match="include_stop has no string"):
        load_config({"rollout": {"include_stop": True}})


def test_a_local_judge_does_not_read_thinking_in_special_tags(base_model):
    backend = LocalBackend(ChatConfig(model=str(base_model)), EngineConfig())
    tokens = backend.files.tokenizer.encode("<think>Yes?</think>No<|im_end|>")
    assert backend._reply([1], Trajectory(None, 99, tokens=tokens, stopped=True), paid=True).text == "No"


def test_a_template_files_end_of_turn_stops_sampling_too(base_model, tmp_path):
    (tmp_path / "own.jinja").write_text(LLAMA3)
    files, own = open_model(str(base_model)), load_config({}, [f"prompt.chat_template={tmp_path}/own.jinja"])
    plain = Policy(files, load_config({}))
    assert plain.sampler.programs.stop_ids == (258, 264)
    assert Policy(files, own).sampler.programs.stop_ids == (258, 263, 264)
    assert plain.with_prompt(own.prompt).sampler.programs.stop_ids == (258, 263, 264)


def test_explain_replays_a_logged_response_as_it_was_sampled(base_model):
    policy, text = Policy(open_model(str(base_model)), load_config({})), "<think>a</think>b"
    record = {"prompt": [USER, said("<think>\n")], "response": text, "rubric": RUBRIC}
    [(row, prompt, _)] = policy.examples(load_rows([record]), 0, "required")
    [ids], [pieces] = encode_responses(policy, row, prompt)
    assert (ids, pieces) == (policy.files.tokenizer.encode("a</think>b"), ["<think>a", "</think>", "b"])


@pytest.fixture
def check(base_model, cort, tmp_path):
    def run(lines, *overrides, status=0, name="rows.jsonl"):
        (tmp_path / name).write_text("\n".join(x if isinstance(x, str) else json.dumps(x) for x in lines))
        settings = {"model": {"name": str(base_model)}, "data": {"train": name}}
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(settings))
        return cort("check", "c.yaml", *overrides, status=status)

    return run


def test_check_shows_a_prompt_and_its_targets_as_the_model_sees_them(check):
    printed = check(
        [{"chosen": [USER, CALL], "rejected": [USER, said("No.")], "tools": TOOLS}], "objective=dpo"
    )
    assert '"name": "weather"' in printed.partition("The first prompt:\n")[2]
    assert (
        "<|im_start|>assistant\n\nIts chosen target:\n<think>\n\n</think>\n\n"
        '<tool_call>weather{"city": "Zürich"}</tool_call><|im_end|>\n'
        "Its rejected target:\n<think>\n\n</think>\n\nNo.<|im_end|>\n"
    ) in printed
    assert "Sampling stops at '<|im_end|>', '<|endoftext|>'." in printed


def test_check_lists_the_first_bad_rows_of_each_kind_with_counts(check):
    good = {"prompt": "Hi", "answer": "1"}
    lines = [
        good,
        *["{oops"] * 7,
        "3",
        {**good, "prompt": {"a": 1}},
        *[{"prompt": "Hi"}] * 2,
        {"answer": "1"},
    ]
    printed = check([*lines, {**good, "prompt": "x" * 3000}], "reward.kind=outcome", status=2)
    kinds = [block.splitlines() for block in printed.partition("error: ")[2].split("\n\n")]
    assert [kind[0] for kind in kinds] == [
        "the rows have 13 mistakes.",
        *(f"{count} like this:" for count in ("7 rows", "1 row", "1 row", "2 rows", "1 row", "1 row")),
    ]
    assert "line 6, column 2: not valid JSON" in kinds[1][5] and kinds[1][6] == "  and 2 more"
    assert "line 12 has no `answer`" in kinds[4][2] and "over prompt.max_tokens" in kinds[6][1]


@pytest.mark.parametrize("objective", ["sft", "dpo"])
def test_check_lists_bad_csv_rows_and_replies_even_if_no_row_is_left(check, objective):
    lines = ["prompt,chosen,rejected", "Hi,a", ",a,b", f"Hi,{'a' * 1024},b", "Hi,a,b,c"]
    printed = check(lines, f"objective={objective}", name="rows.csv", status=2)
    assert "the rows have 4 mistakes" in printed and "2 rows like this" in printed
    assert "line 3 has no `prompt`" in printed and "line 4: the prompt and a response are over" in printed


def test_check_lists_damaged_golds_and_shards_beside_other_bad_rows(check, tmp_path):
    golds = ["1", "#N/A", "2-Jan", "3-Feb", *["2,5"] * 6, ""]
    table = "\n".join(["prompt;answer", *(f"Hi;{gold}" for gold in golds), f"{'x' * 3000};1"])
    (tmp_path / "d").mkdir()
    (tmp_path / "d/1.jsonl.gz").write_bytes(gzip.compress(b'{"prompt": "Hi", "answer": "1"}')[:-9])
    (tmp_path / "d/2.csv.gz").write_bytes(gzip.compress(table.encode()))
    printed = check([], "data.train=d", "reward.kind=outcome", status=2)
    kinds = printed.partition("error: ")[2].split("\n\n")[1:]
    assert [int(kind.split()[0]) for kind in kinds] == [1, 1, 1, 2, 6, 1]
    causes = [
        "not whole gzip",
        "no `answer`",
        "spreadsheet's error",
        "a date",
        "decimal commas",
        "max_tokens",
    ]
    assert all(cause in kind for cause, kind in zip(causes, kinds, strict=True))


def test_a_classifier_is_refused_as_a_policy_and_as_a_judge(check, tmp_path):
    folder = write_tiny_model(tmp_path / "classifier", "qwen3")
    write_config(folder, "qwen3", architectures=["Qwen3ForSequenceClassification"])
    for key, rubric in (("model.name", RUBRIC), ("reward.judge.model", ["Is kind."])):
        printed = check([{"prompt": "Hi", "rubric": rubric}], f"{key}=classifier", status=2)
        assert "Qwen3ForSequenceClassification does not write text" in printed


@pytest.mark.slow
@pytest.mark.usefixtures("traced_once")
def test_a_run_whose_targets_an_earlier_release_printed_otherwise_resumes(tmp_path, caplog):
    runs = Runs(write_tiny_model(tmp_path / "model"), tmp_path)
    make_tokenizer(QWEN3).save_pretrained(runs.model)
    rows, target = [{"messages": [USER, CALL]}], '<think>\n\n</think>\n\n<tool_call>weather{"city": "Zürich"}'
    path = runs.train("objective=sft", "run.steps=1", rows=rows) / "run.json"
    assert column(path.parent, "tokens") == [2 * (len(f"{target}</tool_call>".encode()) + 1)]
    manifest = json.loads(path.read_text()) | {"prompts": "of other tokens"}
    path.write_text(json.dumps(manifest))
    with pytest.raises(cort_jax.UserError, match="training prompts differ"):
        runs.train("objective=sft", rows=rows)
    del manifest["rendering"]
    path.write_text(json.dumps(manifest))
    with pytest.raises(cort_jax.UserError, match="training prompts differ"):
        runs.train("objective=sft", "prompt.system=Other.", rows=rows)
    assert column(runs.train("objective=sft", rows=rows), "step") == [1, 2]
    assert "an earlier release" in caplog.text
