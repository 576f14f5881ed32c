import csv
import json
from pathlib import Path

import pytest

import cort_jax
from cort_jax.config import load_config

INIT = ("init", "--data", "tickets.csv", "--rules", "rules.txt")
RULES = "Keep it under 60 words\nNever say ‘unfortunately’\n"


def save(rules=RULES, header=("id", "Ticket text", "status"), count=12):
    with Path("tickets.csv").open("w", newline="") as file:
        cells = [
            (number, f"Where is my order {number}?", "waiting for the customer") for number in range(count)
        ]
        csv.writer(file).writerows([header, *(row[: len(header)] for row in cells)])
    Path("rules.txt").write_text(rules, "utf-8")


def test_the_config_holds_the_rules_and_passes_the_check(cort, tiny_model):
    save(RULES + "Sign off with 'Best: #1, team'\n")
    printed = cort(*INIT, "--model", tiny_model)
    assert "  1  Keep it under 60 words\n       checked: Use at most 59 words." in printed
    assert "12 rows, with the prompts in the column 'Ticket text'" in printed
    config = load_config("config.yaml")
    assert config.rollout.max_new_tokens == 128
    assert config.prompt.system == 'End with "Best: #1, team".'
    responses = ["It is late. Best: #1, team", "Unfortunately it is late."]
    [scored] = cort_jax.score([{"responses": responses, "rubric": list(config.reward.global_rubric)}])
    assert scored["verdicts"] == [[True, True, True], [True, False, False]]
    checked = cort("check", "config.yaml")
    assert "Training: 9 of 9 rows" in checked and "Held-out: 3 of 3 rows" in checked
    assert "already exists" in cort(*INIT, status=2)


def test_a_judged_rule_needs_a_judge_until_its_line_is_uncommented(cort, tiny_model):
    save(RULES + "Be polite\n")
    assert "1 rule needs a judge" in cort(*INIT, "--model", tiny_model)
    assert "a judge must decide it" in cort("check", "config.yaml", status=2)
    Path("config.yaml").write_text(
        Path("config.yaml").read_text("utf-8").replace("# judge:", "judge:"), "utf-8"
    )
    assert load_config("config.yaml").reward.judge.model.startswith("Qwen/")

    printed = cort(*INIT, "--out", "own.yaml", "--judge", "mine", "--judge-url", "http://127.0.0.1:1/v1")
    reward = load_config("own.yaml").reward
    assert "cannot train" not in printed and reward.judge.url == "http://127.0.0.1:1/v1"
    assert reward.global_rubric[-1] == {"text": "The response follows this rule: Be polite"}


def test_all_problems_of_the_rules_are_listed_and_nothing_is_written(cort):
    save("About 50 words\nNo emojis\nUse an emoji\n")
    message = cort(*INIT, status=2)
    assert "rules.txt, line 1: About 50 words" in message and "rules.txt, lines 2 and 3" in message
    assert not Path("config.yaml").exists()


def test_two_columns_of_text_are_listed_and_not_guessed(cort):
    save()
    Path("tickets.csv").write_text("id,subject line,body\n1,A late order,Where is my order?\n")
    message = cort(*INIT, status=2)
    assert "--column 'prompt=subject line'" in message and "--column prompt=body" in message
    assert "prompt=id" not in message
    assert "Did you mean 'body'" in cort(*INIT, "--column", "prompt=bodi", status=2)
    assert "too few to hold any out" in cort(*INIT, "--column", "prompt=body")
    assert load_config("config.yaml").data.columns == {"prompt": "body"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("Where is my order?\nCan I pay by card?\n", "looks like a prompt"),
        ("id,agent reply\n1,It is on its way\n", "which column holds the prompts"),
        ("id,question\n1,Where is it?\n2,\n", "tickets.csv, line 3 has no prompt"),
    ],
)
def test_a_table_that_cannot_train_is_refused(cort, table, message):
    save()
    Path("tickets.csv").write_text(table)
    assert message in cort(*INIT, status=2)


def test_rules_are_stated_in_the_template_where_rows_have_a_system_prompt(cort):
    save("Reply in French\nAt least 300 words\n")
    Path("rows.jsonl").write_text(json.dumps({"question": "Why?", "system": "You sell shoes."}))
    assert "`system` is the system prompt" in cort("init", "--data", "rows.jsonl", "--rules", "rules.txt")
    config = load_config("config.yaml")
    assert config.prompt.template == "{prompt}\n\nWrite your response in French."
    assert config.rollout.max_new_tokens > 2 * 300


@pytest.mark.parametrize(("rule", "kinds"), [("No lists", {"rubric", "substance"}), ("One word", {"rubric"})])
def test_substance_is_rewarded_where_the_rules_allow_prose(cort, rule, kinds):
    save(rule)
    cort(*INIT)
    assert load_config("config.yaml").reward.kinds == kinds


@pytest.mark.parametrize(
    ("rules", "tokens"),
    [
        ("No emojis", 256),
        ("Under 40 words\nAt least 5 sentences", 80),
        ("One sentence\nAt least 40 words", 128),
    ],
)
def test_the_token_limit_suits_the_rules(cort, rules, tokens):
    save(rules)
    cort(*INIT)
    assert load_config("config.yaml").rollout.max_new_tokens == tokens


def test_options_that_do_not_go_together(cort):
    assert "Give both" in cort("init", "--data", "a.csv", status=2)
    assert "takes only --out" in cort("init", "lora", "--model", "a", status=2)
    assert "needs --judge" in cort(*INIT, "--judge-url", "http://127.0.0.1:1", status=2)
    assert "rules.txt: No such file" in cort(*INIT, status=2)
