import pytest

from cort_jax.errors import UserError
from cort_jax.rules.files import read_rule_lines
from cort_jax.rules.rulebook import read_rulebook

RULES = ["Keep it under 60 words", "Never say 'sorry'", "3 sentences at most", "Be polite"]


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "rules.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def rules_in(path):
    return [line.text for line in read_rule_lines(path) if not line.is_heading]


@pytest.mark.parametrize(
    "label", ["- ", "* ", "•\t", "\uf0b7 ", "{}. ", "{}) ", "({}) ", "Rule {}: ", "- [ ] ", "  {}.\t", "a. "]
)
def test_bullets_numbers_titles_and_windows_files_change_nothing(save, label):
    lines = [label.format(number) + rule + " " for number, rule in enumerate(RULES, 1)]
    text = "\ufeffHouse rules\r\n=====\r\n\r\n## Refunds\r\nStyle:\r\n" + "\r\n\r\n".join(lines)
    assert rules_in(save(text)) == RULES


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("Never say:\n- sorry\n- no problem\n\nBe kind", ["Never say: sorry, no problem", "Be kind"]),
        (
            "For refunds:\n- No emojis\n- Be kind\nBe fair",
            ["For refunds: No emojis", "For refunds: Be kind", "Be fair"],
        ),
        ("Refunds:\nNo emojis", ["Refunds: No emojis"]),
        ("Rules for refunds:\n- No emojis", ["Rules for refunds: No emojis"]),
        (
            "## Don'ts\n- Use emojis\n- Never swear\n## Do\n- Be kind",
            ["Don't: Use emojis", "Never swear", "Be kind"],
        ),
        (
            "- Keep it under 60 words\n  in a first reply\n- Be kind",
            ["Keep it under 60 words in a first reply", "Be kind"],
        ),
        ("No emojis\nunless they use one", ["No emojis unless they use one"]),
        ('"Never say ""no"", ever"', ['Never say "no", ever']),
        ("Follow the brand guidelines", ["Follow the brand guidelines"]),
        ("**Never** use\u00a0emojis", ["Never use emojis"]),
    ],
)
def test_a_lead_in_or_a_wrapped_line_stays_with_its_rule(save, text, rules):
    assert rules_in(save(text)) == rules


def test_a_lead_in_decides_the_check(save):
    book = read_rulebook(
        save("Don't:\n- use emojis\n\nBanned words:\n- cheap\n- free\n\nIf upset:\n- No links")
    )
    assert [each.get("args") for each in book.criteria()] == [
        {"N": 0, "unit": "emoji"},
        {"forbidden_words": ["cheap", "free"]},
        None,
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n# Rules\n", "has no rules"),
        ("Don’t shout".encode("cp1252"), "Save it as UTF-8"),
        ("Be kind".encode("utf-16"), "Save it as UTF-8"),
        ("Be kind\n" * 201, "over the limit of 200"),
        ("Be kind\n" + "go, " * 600, "line 2: the rule is over the limit"),
        ("*a " * 100_000, "over the limit of 200,000"),
    ],
    ids=range(6),
)
def test_bad_files_are_refused(save, content, message):
    with pytest.raises(UserError, match=message):
        read_rulebook(save(content))


@pytest.mark.parametrize(
    "rules",
    [
        ("Under 20 words", "At least 20 words"),
        ("At most 2 sentences", "Use 3 bullet points"),
        ("No markdown", "Use bullet points"),
        ("Never say 'sorry'", "Start with 'So sorry'"),
        ("No exclamation marks", "End with 'Thanks!'"),
        ("End with a question", "Don't ask questions"),
        ("Start with 'Hi'", "Start with 'Hello'"),
        ("End with 'Bye'", "Never end with 'bye'"),
        ("Reply in French", "Reply in German"),
        ("Write in all caps", "Write in lowercase"),
        ("Reply in JSON", "Start with 'Hi'"),
        ("Answer only 'yes' or 'no'", "At least 5 words"),
        ("Say 'safe' at least twice", "Say 'safe' at most once"),
        ("Say 'safe' at most once", "Include 'safe and safe'"),
        ("At most 2 sentences", "Keep sentences under 10 words", "At least 30 words"),
    ],
)
def test_rules_that_conflict_are_named(save, rules):
    lines = " and ".join(str(number) for number in range(1, len(rules) + 1))
    with pytest.raises(UserError, match=f"rules.txt, lines {lines}: these conflict"):
        read_rulebook(save("\n".join(rules)))


@pytest.mark.parametrize(
    "rules",
    [
        ("At most 20 words", "At least 20 words"),
        ("Never say 'hi'", "Start with 'Hi' or 'Hello'"),
        ("Start with 'Hi'", "Start with 'Hi there'"),
        ("Write in lowercase", "End with 'Thanks'"),
        ("End with a question", "End with 'Anything else'"),
        ("Never say 'art'", "Include 'start'"),
    ],
)
def test_rules_that_can_both_be_met_do_not_conflict(save, rules):
    assert len(read_rulebook(save("\n".join(rules))).criteria()) == 2


def test_a_repeated_rule_counts_once_and_says_so(save):
    book = read_rulebook(save("No emojis\nNever use an emoji"))
    assert len(book.criteria()) == 1
    assert "as on line 1" in list(book.describe())[-1]


def test_a_named_text_is_the_whole_response_unless_the_file_shows_it_to_be_a_part(save):
    rule = "Product summaries must be under 20 words\n"
    alone = read_rulebook(save(rule))
    assert alone.criteria()[0]["args"] == {"relation": "less than", "num_words": 20}
    assert '"Product summaries" is taken to mean every response' in list(alone.describe())[-1]
    for other in ("End with a short summary", "Headlines get no full stops"):
        assert not read_rulebook(save(rule + other)).demands
