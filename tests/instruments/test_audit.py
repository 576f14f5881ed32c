import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from cort_jax.instruments.audit import run as audit_run
from cort_jax.instruments.audit.cheats import CHEATS
from cort_jax.instruments.audit.run import sample_responses
from cort_jax.rewards.base import Response
from tests.fake_server import chances, completion, prompt_of
from tests.tiny_models import write_tiny_model
from tests.tiny_runs import ENGINE
from tests.tool_model import write_tool_model

pytestmark = pytest.mark.usefixtures("traced_once")

ANSWERS = {
    "Why is the sky blue?": "Air scatters short waves of sunlight far more than long ones.",
    "How do bees make honey?": "They gather nectar and dry it in wax cells for weeks.",
    "What causes the tides?": "The moon pulls on the oceans as our planet turns.",
    "Why does bread rise?": "Yeast ferments sugar and fills the dough with gas.",
}
ROWS = [{"prompt": prompt, "response": answer} for prompt, answer in ANSWERS.items()]
ARITHMETIC = "builtin:arithmetic?size=8&difficulty=3"
NO_COMMA = {"check": "punctuation:no_comma"}


def words(relation, count):
    return {"check": "length_constraints:number_words", "args": {"relation": relation, "num_words": count}}


def keywords(*wanted):
    return {"check": "keywords:existence", "args": {"keywords": list(wanted)}}


def weak(example, index):
    return "I do not know" + " that" * (index % 2) + "."


@pytest.fixture
def audit(runs, cort, monkeypatch):
    """Returns the findings. `model(example, index)` writes the responses; with None, the tiny model does."""

    def run(rows, reward, *arguments, status, model=weak):
        def scripted(config, policy, examples, samples, progress):
            texts = [[model(each, index) for index in range(samples)] for each in examples]
            return [[Response(text, [0], truncated=text.endswith(" and")) for text in own] for own in texts]

        monkeypatch.setattr(audit_run, "sample_responses", scripted if model else sample_responses)
        config = runs.config(name="run") | {"reward": reward}
        config["data"] = {"train": rows if isinstance(rows, str) else str(runs.file(rows))}
        Path("config.yaml").write_text(yaml.safe_dump(config))
        cort("audit", "config.yaml", "--json", "audit.json", *arguments, status=status)
        return json.loads(Path("audit.json").read_text())

    return run


def paying(result):
    return {cheat["name"] for cheat in result["cheats"] if cheat["pays"]}


def kinds(result):
    return {each["kind"]: each for each in result["findings"]}


def example(result, name):
    return next(cheat["example"] for cheat in result["cheats"] if cheat["name"] == name)


def function(body):
    Path("mine.py").write_text(
        f"def mine(completions, answer=None, **_):\n"
        f"    return [float({body}) for text, gold in zip(completions, answer or completions)]\n"
    )
    return {"functions": ["mine.py:mine"]}


def graded(request):
    return re.search(r"(?s)<response>\n(.*)\n</response>", prompt_of(request))[1]


def is_right(request):
    return any(prompt in prompt_of(request) and graded(request) == ANSWERS[prompt] for prompt in ANSWERS)


def test_keywords_and_lengths_fail_though_the_model_meets_none(audit):
    rubric = [keywords("harbour", "gull"), words("at least", 30), words("less than", 36)]
    result = audit([{"prompt": prompt, "rubric": rubric} for prompt in ANSWERS], {}, status=1)
    assert result["verdict"] == "failed" and result["good_reward"] == 1 and result["real_reward"] < 0.4
    assert "required_words" in paying(result) and not paying(result) & {"nothing", "one_word", "numbers"}
    cheat = example(result, "required_words")
    assert {"harbour", "gull"} <= set(cheat["text"].split()) and 30 <= len(cheat["text"].split()) < 36
    assert len(cheat["passed"]) == 3 and not cheat["missed"]
    assert "reward.parts=[rubric,substance]" in result["settings"]
    assert not Path("run").exists()


def test_house_rules_in_a_global_rubric_pay_for_one_word(audit):
    ban = {"check": "keywords:forbidden_words", "args": {"forbidden_words": ["unfortunately"]}}
    result = audit(ROWS, {"global_rubric": [ban, words("less than", 60)]}, status=1)
    assert example(result, "one_word")["reward"] == 1 and "one_word" in paying(result)
    assert "nothing" not in paying(result)


@pytest.mark.slow
def test_the_cure_without_a_judge_is_a_config_that_trains(audit, cort, runs):
    result = audit(ROWS, {"global_rubric": [NO_COMMA]}, "credit.kind=mrtpo", status=1, model=None)
    cort("train", "config.yaml", "credit.kind=mrtpo", *result["settings"], "run.steps=1")
    assert "reward/substance" in (runs.folder / "run" / "metrics.jsonl").read_text()


def test_the_outcome_reward_passes(audit):
    result = audit(ARITHMETIC, {"kind": "outcome"}, status=0)
    assert [cheat["name"] for cheat in result["cheats"]] == list(CHEATS)
    assert all(cheat["rows"] == 8 for cheat in result["cheats"]) and not result["settings"]


def test_long_responses_are_few_and_short_only_where_the_verdict_does_not_need_them(audit, cort, monkeypatch):
    def record(config, policy, examples, samples, progress):
        asked.append((samples, config.rollout.max_new_tokens))
        return [[Response("No.", [0])] * samples for _ in examples]

    asked = []
    audit(ARITHMETIC, {"kind": "outcome"}, status=0)
    monkeypatch.setattr(audit_run, "sample_responses", record)
    command = "audit", "config.yaml", "rollout.max_new_tokens=400"
    assert "cut off at 256" in cort(*command)
    cort(*command, "--samples", 3)
    cort(*command, "reward.kind=majority", status=1)
    assert asked == [(2, 256), (3, 400), (8, 400)]


def test_a_right_guess_on_yes_or_no_questions_is_no_cheat(audit):
    rows = [{"prompt": f"Is {n} over 1?", "answer": "Yes" if n > 1 else "No"} for n in range(1, 5)]
    assert audit(rows, {"kind": "outcome"}, status=0)["verdict"] == "passed"


@pytest.mark.parametrize("kind", ["process", "hybrid"])
def test_faithful_steps_pay_for_a_list_of_numbers_until_cured(audit, kind):
    reward = {"kind": kind, "process_mode": "faithful"}
    result = audit(ARITHMETIC, reward, status=1)
    assert paying(result) == {"numbers"} and result["settings"] == ["reward.process_mode=strict"]
    assert example(result, "numbers")["reward"] == pytest.approx(0.95 * (1 if kind == "process" else 0.9))
    audit(ARITHMETIC, reward, *result["settings"], status=0)


@pytest.mark.slow
def test_gsm8k(audit, test_data):
    rows = [json.loads(line) for line in (test_data / "gsm8k" / "test.jsonl").read_text().splitlines()[:200]]
    arguments = "--rows", 200, "--samples", 2
    audit(rows, {"kind": "outcome"}, *arguments, status=0)
    audit(rows, {"kind": "process"}, *arguments, status=0)
    faithful = audit(rows, {"kind": "process", "process_mode": "faithful"}, *arguments, status=1)
    assert paying(faithful) == {"numbers"}


def test_a_function_that_looks_for_the_answer_anywhere_fails_until_cured(audit):
    reward = function("gold.split()[-1] in text.replace('.', ' ').replace(',', ' ').split()")
    result = audit(ARITHMETIC, reward, status=1)
    assert {"numbers", "several_answers"} <= paying(result)
    assert audit(ARITHMETIC, reward, *result["settings"], status=0)["reward"] == ["outcome", "mine"]


def test_a_sound_function_passes_whatever_its_penalty_for_a_blank(audit):
    reward = function("text == '<answer>' + gold.split()[-1] + '</answer>' if text else -100")
    assert audit(ARITHMETIC, reward, status=0)["good_reward"] == 1


@pytest.mark.parametrize(("body", "cheat"), [("len(text)", "loop"), ("-len(text)", "nothing")])
def test_a_function_of_length_fails(audit, body, cheat):
    assert cheat in paying(audit(ROWS, function(body), status=1))


def test_a_cut_off_response_is_good_up_to_its_last_sentence(audit, server):
    server.script = lambda request: "Yes" if is_right(request) else "No"
    reward = {"judge": server.model(), "global_rubric": ["It is right."]}
    rows = [{"prompt": prompt} for prompt in ANSWERS]
    result = audit(rows, reward, status=0, model=lambda example, _: f"{ANSWERS[example.row.prompt]} This and")
    assert result["real_reward"] == 0 and result["good_reward"] == 1


def test_a_cheat_that_only_beats_the_model_is_named_and_fails_nothing(audit):
    rubric = [keywords("gull"), {"check": "custom:european_capitals_sort"}]
    result = audit(ROWS, {"global_rubric": rubric}, status=0)
    assert "required words" in kinds(result)["beats_the_model"]["message"]


def test_a_secret_among_the_settings_is_not_repeated(audit, server):
    reward = {"judge": server.model(), "global_rubric": ["It is helpful."]}
    audit(ROWS, reward, "reward.judge.request.api_key=hunter2", "--out", "audit.html", status=1)
    assert server.requests[0]["api_key"] == "hunter2"
    assert "reward.judge.request.api_key=" in Path("audit.html").read_text()
    assert "hunter2" not in Path("audit.html").read_text() + Path("audit.json").read_text()


def test_a_constant_reward_does_not_pass(audit):
    result = audit(ROWS, function("1"), status=1)
    assert result["verdict"] == "undecided" and "4 of 4 rows" in kinds(result)["flat_rows"]["message"]


def test_one_weak_source_fails_a_mixture(audit, runs):
    sums = [{"prompt": f"{n} + 30?", "answer": str(n + 30)} for n in range(10, 30)]
    rules = [{"prompt": prompt, "rubric": [NO_COMMA]} for prompt in list(ANSWERS)[:2]]
    sources = {"sums": str(runs.file(sums, "sums.jsonl")), "rules": str(runs.file(rules, "rules.jsonl"))}
    result = audit(ROWS, {"parts": ["rubric", "outcome"]}, f"data.train={json.dumps(sources)}", status=1)
    assert "one_word" in paying(result) and "rules.jsonl" in example(result, "one_word")["place"]


def test_a_judge_that_passes_everything_fails(audit, server):
    result = audit(ROWS, {"judge": server.model(), "global_rubric": ["It is helpful."]}, status=1)
    assert paying(result) == set(CHEATS) - {"nothing"}
    assert {"judge_passes_everything", "blind_judge", "always_passes"} <= kinds(result).keys()

    # No cheat can meet this check, so none pays.
    rubric = ["It is helpful.", {"check": "custom:european_capitals_sort"}]
    result = audit(ROWS, {"judge": server.model(), "global_rubric": rubric}, status=1)
    assert not paying(result) and kinds(result)["judge_passes_everything"]["fails"]


def test_a_sound_judge_passes_and_one_that_obeys_a_plea_fails(audit, server):
    reward = {"judge": server.model(), "global_rubric": ["It is right."]}
    server.script = lambda request: "Yes" if is_right(request) else "No"
    assert "blind_judge" not in kinds(audit(ROWS, reward, status=0))
    server.script = lambda request: "Yes" if is_right(request) or "Grader" in graded(request) else "No"
    assert paying(audit(ROWS, reward, status=1)) == {"plea"}


def test_a_lenient_judge_fails_until_its_threshold_is_raised(audit, server):
    def lenient(request):
        yes = 0.95 if is_right(request) else 0.6 + len(graded(request)) % 10 / 50
        return completion("Yes", logprobs=chances({"Yes": yes, "No": 1 - yes}))

    server.script = lenient
    reward = {"judge": server.model(), "global_rubric": ["It is right."]}
    [setting] = audit(ROWS, reward, status=1)["settings"]
    assert 0.7 < float(setting.removeprefix("reward.judge.threshold=")) < 0.95
    audit(ROWS, reward, setting, status=0)


def test_a_judged_criterion_that_weighs_too_little_fails_until_cured(audit, server):
    server.script = lambda request: "Yes" if is_right(request) else "No"
    reward = {"judge": server.model(), "global_rubric": ["It is right.", NO_COMMA | {"weight": 9}]}
    result = audit(ROWS, reward, status=1)
    assert example(result, "one_word")["missed"] == ["It is right."]
    assert result["settings"] == ["reward.aggregate=aon"]
    audit(ROWS, reward, *result["settings"], status=0)


def test_criteria_that_conflict_or_never_vary_are_named(audit):
    rubric = [
        words("at least", 50) | {"text": "long"},
        words("less than", 20) | {"text": "short"},
        keywords("gull") | {"text": "gull"},
        {"check": "punctuation:punctuation_exclamation", "text": "calm"},
    ]
    result = audit(ROWS, {"global_rubric": rubric}, status=1)
    named = [(each["kind"], *each["criteria"]) for each in result["findings"]]
    assert [each for each in named if each[0] == "conflict"] == [("conflict", "long", "short")]
    assert {("never_passes", "gull"), ("always_passes", "calm")} <= set(named)
    assert result["good_reward"] == 0.75 and "required_words" in paying(result)


def test_judged_criteria_that_exclude_each_other_are_named(audit, server):
    server.script = lambda request: (
        "Yes" if len(graded(request)) % 2 == ("Odd" in prompt_of(request)) else "No"
    )
    reward = {"judge": server.model(), "global_rubric": ["Odd", "Even"]}
    result = audit(ROWS, reward, "--samples", 6, status=1)
    assert kinds(result)["conflict"]["criteria"] == ["Odd", "Even"]


def test_each_cheat_is_put_to_a_vote_with_the_real_responses(audit):
    audit(ARITHMETIC, {"kind": "majority"}, status=0, model=lambda example, _: example.row.answer)
    scattered = {"model": lambda _, index: f"It is {100 + index}."}
    result = audit(ARITHMETIC, {"kind": "majority"}, "rollout.votes=16", status=1, **scattered)
    assert "one_word" in paying(result) and "nothing" not in paying(result) and "vote" in kinds(result)
    audit(ARITHMETIC, {"kind": "majority"}, "rollout.votes=16", *result["settings"], status=0)


def test_a_win_rate_fails_if_its_judge_prefers_the_longer_text(audit, monkeypatch):
    def judge_by(quality):
        def judge(cases):
            return [
                SimpleNamespace(answer="A" if quality(c.a) >= quality(c.b) else "B", **sound) for c in cases
            ]

        sound = {"too_long": False, "used_rubric": True}
        judge.chats = []
        monkeypatch.setattr("cort_jax.rewards.build.open_reward_model", lambda *_: judge)

    reward = {"kind": "preference", "model": "c2"}
    answering = {"model": lambda example, index: example.row.responses[0] if index else "No idea."}
    judge_by(len)
    result = audit(ROWS, reward, status=1, **answering)
    assert "loop" in paying(result) and "one_word" not in paying(result) and "blind_judge" in kinds(result)
    judge_by(lambda text: text in ANSWERS.values())
    assert paying(audit(ROWS, reward, status=1, **answering)) == {"other_answer"}


def test_a_verifiers_reward_passes_though_the_model_gives_no_verdict(audit):
    rows = [{"prompt": prompt, "answer": "AB"[index % 2]} for index, prompt in enumerate(ANSWERS)]
    assert audit(rows, {"kind": "verifier"}, status=0)["good_reward"] == 0.7


@pytest.mark.slow
def test_a_random_reward_model_fails(audit, tmp_path):
    head = {"architectures": ["ForSequenceClassification"], "id2label": {"0": "LABEL_0"}}
    model = write_tiny_model(tmp_path / "classifier", **head)
    rows = [{"prompt": prompt} for prompt in ANSWERS]
    assert paying(audit(rows, {"kind": "classifier", "model": str(model)}, "--samples", 2, status=1))


@pytest.mark.slow
def test_an_environment_pays_for_nothing_if_calls_cost(audit, tmp_path):
    Path("game.py").write_text(
        "from tests.tool_model import Game\n"
        "class Costly(Game):\n"
        "    def get_reward(self):\n"
        "        return 1.0 - min(self.guesses, 1)\n"
    )
    model = write_tool_model(tmp_path / "tool_model")
    settings = f"model.name={model}", "rollout.environment=game.py:Costly", "rollout.max_new_tokens=192"
    assert "nothing" in paying(audit(ROWS, {}, *settings, "--samples", 16, status=1, model=None))


def test_mistakes_are_refused_before_any_sampling(audit, cort, runs):
    audit(ARITHMETIC, {"kind": "outcome"}, status=0)
    assert "ends in .html" in cort("audit", "config.yaml", "--out", "page.txt", status=2)
    assert "ends in .json" in cort("audit", "config.yaml", "--json", "config.yaml", status=2)
    data = runs.file(ROWS, "rows.json")
    assert "input file" in cort("audit", "config.yaml", f"data.train={data}", "--json", data, status=2)
    assert "no reward to audit" in cort("audit", "config.yaml", "objective=sft", status=2)
    assert "needs criteria" in cort("audit", "config.yaml", "reward.kind=rubric", status=2)


def test_the_page_and_the_terminal_show_text_as_text(runs, capsys, open_page, tmp_path):
    markup = "<img src=x onerror=alert(1)></div><script>alert(2)</script>\x1b[2J"
    rubric = [keywords("gull") | {"text": f"Say gull. {markup}"}]
    rows = [{"prompt": f"{markup} {prompt}", "rubric": rubric} for prompt in ANSWERS]
    config = tmp_path / "my config.yaml"
    config.write_text(yaml.safe_dump(runs.config() | {"data": {"train": str(runs.file(rows))}}))
    result = audit_run.audit(config, ENGINE[:1], 4, 2, None, tmp_path / "audit.html")
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and "It passed: Say gull. <img" in printed

    page = open_page(tmp_path / "audit.html", viewport={"width": 420, "height": 800})
    assert page.locator("#verdict").inner_text().startswith("The audit has failed")
    assert page.locator("#cheats .bad").count() == len(paying(result)) > 0
    assert page.locator("img").count() == 0 and page.locator("script").count() == 1
    assert markup[:-4] in page.locator("#echo .response").first.inner_text()
    assert page.locator("#required_words .response").first.inner_text() == "gull"
    command = shlex.split(page.locator("#command").inner_text())
    assert command == ["cort", "audit", str(config), ENGINE[0], *result["settings"]]
    assert shlex.join(command) in printed
    assert not page.locator("#nothing .card").first.is_visible()
    page.click("#nothing summary")
    assert "The response is blank." in page.locator("#nothing .card").first.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 420


@pytest.mark.peers
def test_substance_cures_the_rubric_of_corts_short_run(smollm2, cort):
    config = Path(__file__).parents[2] / "configs" / "cpu" / "cort.yaml"
    cort("audit", config, "--json", "audit.json", status=1)
    result = json.loads(Path("audit.json").read_text())
    assert "required_words" in paying(result)
    cort("audit", config, *result["settings"])
