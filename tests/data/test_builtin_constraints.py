import hashlib
import itertools
import json

import pytest

from cort_jax.data.builtin.constraints import Options, generate
from cort_jax.data.sources import load_rows
from cort_jax.errors import UserError
from cort_jax.verifiers.constraints import ids_of, passes

FILLERS = {
    "en": [
        "this is what the others thought of it when they went there with their mother",
        "it is the one that we want to think about and to share with those at the house",
        "i think that a walk in the town is what they would wish to do at this hour",
    ],
    "fr": ["nous pensons que cette histoire est très belle et les enfants sont heureux de la lire"],
    "de": ["wir denken dass diese Geschichte sehr schön ist und die Kinder sie gerne lesen"],
    "es": ["los niños piensan que esta historia es muy bonita y quieren leerla en la ciudad"],
    "pt": ["as crianças não sabem que esta história é muito bonita e então vão ler uma versão"],
    "it": ["i bambini pensano che questa storia sia molto bella e gli piace leggerla ogni giorno"],
}


def rows(**options):
    return generate(Options(**options))


def verdicts(row, text):
    return [passes(criterion["check"], criterion["args"], text) for criterion in row["rubric"]]


def topic(row):
    return row["rubric"][0]["args"]["keywords"][0]


def write_response(row, choice):
    """Follows each of the row's constraints in turn, knowing nothing of which ones clash."""
    asked = {criterion["check"].partition(":")[2]: criterion["args"] for criterion in row["rubric"][1:]}

    def arg(name, key, default=0):
        return asked.get(name, {}).get(key, default)

    def minimum(name, key):
        return arg(name, key) if "at least" in asked.get(name, {}).values() else 0

    fillers = FILLERS[arg("response_language", "language", "en")]
    filler = fillers[choice % len(fillers)].split()
    words = filler[: 5 if arg("number_words", "num_words", 99) < 30 else None]
    words += [topic(row)]
    words += filler * (minimum("number_words", "num_words") // len(filler) + choice // 3)
    words += filler * bool(minimum("number_words", "num_words") or "response_language" in asked)
    words += arg("existence", "keywords", [])
    words += [arg("frequency", "keyword")] * minimum("frequency", "frequency")
    words += [arg("letter_frequency", "letter", "") * minimum("letter_frequency", "let_frequency")]
    words += ["OK"] * minimum("capital_word_frequency", "capital_frequency")
    words += ["[it]"] * arg("number_placeholders", "num_placeholders")
    words += ["*it*"] * arg("number_highlighted_sections", "num_highlights")
    words += ["<<it>>"] * ("title" in asked) + ["My answer is yes."] * ("constrained_response" in asked)
    words += [" ".join(filler[:4]) + "!"] * minimum("number_sentences", "num_sentences")
    text, short = " ".join(filter(None, words)), " ".join(filler[:3])

    text += f"\n- {short}" * arg("number_bullet_lists", "num_bullets")
    text += f"\n***\n{short}" * (arg("number_paragraphs", "num_paragraphs") - 1)
    text += f"\n******\n{short}" * ("two_responses" in asked)
    for number in range(arg("multiple_sections", "num_sections")):
        text += f"\n{arg('multiple_sections', 'section_spliter')} {number + 1}\n{short}"
    if nth := asked.get("nth_paragraph_first_word"):
        parts = [text] + [short] * (nth["num_paragraphs"] - 1)
        parts[nth["nth_paragraph"] - 1] = f"{nth['first_word']} {parts[nth['nth_paragraph'] - 1]}"
        text = "\n\n".join(parts)
    if "postscript" in asked:
        text += f"\n{arg('postscript', 'postscript_marker')} {short}"
    opening, ending = arg("repeat_prompt", "prompt_to_repeat", ""), arg("end_checker", "end_phrase", "")
    text = f"{opening} {text} {ending}".strip()
    text = (
        text.upper() if "english_capital" in asked else text.lower() if "english_lowercase" in asked else text
    )
    text = json.dumps(text, ensure_ascii=False) if "json_format" in asked else text
    return f'"{text}"' if "quotation" in asked else text


def assert_satisfiable(records):
    for row in records:  # language detection is statistical, so it may take another filler
        assert any(all(verdicts(row, write_response(row, choice))) for choice in range(9)), row


@pytest.mark.parametrize("split", ["train", "eval"])
@pytest.mark.parametrize("level", ["easy", "full"])
def test_every_row_has_a_passing_response(level, split):
    records = rows(level=level, split=split, size=600)
    assert_satisfiable(records)
    if level == "full":
        assert {criterion["check"] for row in records for criterion in row["rubric"][1:]} == set(
            ids_of("ifeval")
        )


def write_short_response(row):
    """Follows each constraint of a hard row in turn, knowing nothing of which ones clash."""
    asked = {criterion["check"].partition(":")[2]: criterion["args"] for criterion in row["rubric"][1:]}

    def arg(name, key, default=0):
        return asked.get(name, {}).get(key, default)

    opening, ending = arg("repeat_prompt", "prompt_to_repeat", ""), arg("end_checker", "end_phrase", "")
    words = [opening, topic(row), *arg("existence", "keywords", [])]
    words += [arg("frequency", "keyword")] * arg("frequency", "frequency")
    if (once := arg("word_once", "keyword", "")) not in f"{opening} {ending}".lower():
        words += [once]
    words += ["and", "but", "or"][: arg("conjunctions", "small_n")]
    words += ["we"] * arg("pronouns", "N") + ["7"] * arg("numbers", "N")
    words += ["OK"] * arg("capital_word_frequency", "capital_frequency")
    words += ["[it]"] * arg("number_placeholders", "num_placeholders") + ["<<it>>"] * ("title" in asked)
    words += ["*it*"] * arg("number_highlighted_sections", "num_highlights")
    words += ["why?"] * arg("number_sentences", "num_sentences")
    filler = [consonant + vowel for consonant in "bdghlmnpt" for vowel in "aeo"]
    words += filler[: arg("word_count_range", "min_words") + arg("unique_word_count", "N")]
    text = " ".join(filter(None, words)) + "\n- it" * arg("number_bullet_lists", "num_bullets")
    text += "\n\nit" * ("paragraphs2" in asked)
    return f"{text}\n{arg('postscript', 'postscript_marker', '')} {ending}"


def assert_met_briefly(records):
    for row in records:
        text = write_short_response(row)
        assert all(verdicts(row, text)) and len(text.split()) <= 50, (row, text)


@pytest.mark.parametrize("split", ["train", "eval"])
def test_every_hard_row_has_a_short_passing_response(split):
    records = rows(level="hard", split=split, size=600)
    assert_met_briefly(records)
    assert {len(row["rubric"]) for row in records} == {5, 6, 7, 8}
    for row in records:
        kinds = {criterion["check"].partition(":")[0] for criterion in row["rubric"]}
        assert kinds & {"count", "length_constraints"}
        assert kinds & {"detectable_format", "detectable_content", "paragraphs"}
        assert not all(verdicts(row, row["prompt"]))


@pytest.mark.parametrize("split", ["train", "eval"])
def test_every_short_row_has_six_criteria_and_a_passing_response(split):
    records = rows(level="short", split=split, size=300)
    assert_met_briefly(records)
    assert {len(row["rubric"]) for row in records} == {6}


@pytest.mark.parametrize(("level", "digest"), [("easy", "7b207d37bc0e2f06"), ("full", "fb3b629f65e86d5a")])
def test_levels_keep_the_rows_that_runs_have_trained_on(level, digest):
    assert hashlib.sha256(json.dumps(rows(level=level, split="eval")).encode()).hexdigest()[:16] == digest


def test_rows_depend_on_the_seed_alone():
    assert rows(size=20, seed=3) == rows(size=50, seed=3)[:20]
    assert rows(size=20, seed=3) != rows(size=20, seed=4)


@pytest.mark.parametrize("level", ["easy", "full"])
def test_held_out_topics_and_arguments_are_unseen(level):
    def arguments(records):
        return {
            (name, item)
            for row in records
            for criterion in row["rubric"]
            for name, value in criterion["args"].items()
            for item in (value if isinstance(value, list) else [value])
            if "relation" not in name and name != "nth_paragraph" and (name, item) != ("num_paragraphs", 1)
        }

    train, held_out = rows(level=level, size=1000), rows(level=level, split="eval", size=300, seed=1)
    assert len({topic(row) for row in train}) >= 150
    assert not {topic(row) for row in train} & {topic(row) for row in held_out}
    assert not arguments(train) & arguments(held_out)


def test_easy_rows_resist_shortcuts():
    for row in rows(size=150) + rows(split="eval"):
        assert topic(row) in row["prompt"]
        texts = [criterion["text"] for criterion in row["rubric"]]
        assert len(texts) == 3
        assert not any(verdicts(row, ""))
        assert not all(verdicts(row, row["prompt"]))
        assert not all(verdicts(row, " ".join([row["prompt"], *texts])))
        quoted = " ".join(" ".join(texts).split('"')[1::2]).split()
        assert not any(all(verdicts(row, " ".join(pair))) for pair in itertools.permutations(quoted, 2))


def test_it_loads_as_a_source():
    [row] = load_rows("builtin:constraints?level=full&split=eval&size=1&seed=2")
    [record] = rows(level="full", split="eval", size=1, seed=2)
    assert row.prompt == record["prompt"]
    assert [criterion.text for criterion in row.rubric] == [each["text"] for each in record["rubric"]]
    assert not row.rubric_in_prompt and not any(criterion.hidden for criterion in row.rubric)


def test_a_column_without_a_file_is_refused():
    with pytest.raises(UserError, match="add `instructions=PATH`"):
        load_rows("builtin:constraints?column=ask")


def save(tmp_path, texts, column="instruction"):
    path = tmp_path / "mine.jsonl"
    path.write_text("".join(json.dumps({column: text}) + "\n" for text in texts))
    return str(path)


def test_own_instructions_get_topics_and_a_disjoint_split(tmp_path):
    topics = {
        "Explain how a {glacier} can move.": "glacier",
        "Write a limerick: my limerick should move fast.": "limerick",
        "What is 12 + 7?": "12",
    }
    path = save(tmp_path, [*topics, "what is  12 + 7? "], column="ask")
    train = rows(instructions=path, column="ask")
    held_out = rows(instructions=path, column="ask", split="eval", seed=9)
    assert (len(train), len(held_out)) == (2, 1)
    assert {row["prompt"]: topic(row) for row in train + held_out} == topics


@pytest.mark.parametrize(
    ("texts", "column", "message"),
    [
        (["Name a fruit.", "Name a bird."], "instructions", "mine.jsonl.*Did you mean 'instructions'"),
        (["Name a fruit.", None], "instruction", "mine.jsonl.*2.*must be text"),
        (["Name a fruit.", "Why?"], "instruction", "mine.jsonl.*2.*topic"),
        (["Name a fruit.", "name a fruit."], "instruction", "at least two different"),
    ],
)
def test_unusable_instructions_are_refused(tmp_path, texts, column, message):
    with pytest.raises(UserError, match=message):
        rows(instructions=save(tmp_path, texts, column))


@pytest.mark.parametrize("name", ["seed_tasks", "user_oriented_instructions"])
def test_real_instructions_get_satisfiable_rubrics(test_data, name):
    path = str(test_data / "self_instruct" / f"{name}.jsonl")
    train, held_out = (rows(instructions=path, level="full", split=split) for split in ("train", "eval"))
    assert not {row["prompt"] for row in train} & {row["prompt"] for row in held_out}
    assert all(topic(row) in row["prompt"].lower() for row in train + held_out)
    assert_satisfiable(train + held_out)
    assert_met_briefly(rows(instructions=path, level="hard"))
