import pytest

from cort_jax.rules.demands import Check, Limit, Unclear, check_of
from cort_jax.rules.reader import read_rule
from cort_jax.verifiers.constraints import passes


def banned(*words):
    return Check("keywords:forbidden_words", {"forbidden_words": list(words)})


def required(*words):
    return Check("keywords:existence", {"keywords": list(words)})


def house(name, *phrases):
    return Check(f"house:{name}", {"phrases": list(phrases)})


def times(word, relation, number):
    return Check("keywords:frequency", {"keyword": word, "relation": relation, "frequency": number})


def language(code):
    return Check("language:response_language", {"language": code})


def no(*units):
    return [Limit(unit, most=0) for unit in units]


CHECKED = {
    "Keep it under 60 words": [Limit("word", most=59)],
    "Replies must not exceed one hundred and twenty words.": [Limit("word", most=120)],
    "No more than sixty-five words per reply, please.": [Limit("word", most=65)],
    "Limit your reply to 50 words": [Limit("word", most=50)],
    "Include the hashtag #ad and help@acme.example": [required("#ad", "help@acme.example")],
    'Sign-off: "Best wishes"': [house("ends_with", "Best wishes")],
    "Cover letters have got to stay under 250 words.": [Limit("word", most=249)],
    "Tag each post with 3-5 hashtags.": [Limit("hashtag", 3, 5)],
    "Lay it out as exactly five bullets.": [Limit("bullet point", 5, 5)],
    "Three paragraphs is plenty, four is too many.": [Limit("paragraph", most=3)],
    "Twitter allows 280 characters, so don't go over 250 characters.": [Limit("character", most=250)],
    "The boss hates semicolons. Don't use them.": no("semicolon"),
    "Screen readers stumble on emoji, so they're banned.": no("emoji"),
    "No links (they get flagged as spam).": no("link"),
    'Legal won\'t let us say "guaranteed".': [banned("guaranteed")],
    'Nowhere should the word "free" appear.': [banned("free")],
    'The term "user" is out; we say "member".': [banned("user")],
    'Compliance wants the phrase "capital at risk" in every message.': [required("capital at risk")],
    "Because the audience is Brazilian, everything goes out in Portuguese.": [language("pt")],
    "Responses are to be given in Japanese.": [language("ja")],
    "Max. 80 words": [Limit("word", most=80)],
    "Word limit: 150": [Limit("word", most=150)],
    "Length: <100 words": [Limit("word", most=99)],
    "Stay within a 75-word limit": [Limit("word", most=75)],
    "Don't write fewer than 10 words": [Limit("word", least=10)],
    "Write more than 10 words": [Limit("word", least=11)],
    "Aim for 40–80 words": [Limit("word", 40, 80)],
    "At least 20 but no more than 50 words": [Limit("word", 20, 50)],
    "One-word answers only": [Limit("word", 1, 1)],
    "Don't go over 1,000 characters": [Limit("character", most=1000)],
    "Keep answers to a sentence or two": [Limit("sentence", 1, 2)],
    "Keep it to three sentences": [Limit("sentence", most=3)],
    "Three sentences, no more": [Limit("sentence", most=3)],
    "Three sentences, no more, no less": [Limit("sentence", 3, 3)],
    "Answer in a single paragraph.": [Limit("paragraph", 1, 1)],
    "Give 3 bullet points, each under 10 words": [
        Limit("bullet point", 3, 3),
        Limit("word", most=9, part="bullet point"),
    ],
    "No sentence should be longer than 25 words.": [Limit("word", most=25, part="sentence")],
    "Max 3 sentences per paragraph": [Limit("sentence", most=3, part="paragraph")],
    "Never say 'unfortunately'": [banned("unfortunately")],
    "Don’t use the word “sorry.”": [banned("sorry")],
    'Never say "sorry," "oops," or "I can\'t."': [banned("sorry", "oops", "I can't")],
    "Never say 'I can't help if it's under 5 words'": [banned("I can't help if it's under 5 words")],
    "Avoid the words cheap, free and guarantee.": [banned("cheap", "free", "guarantee")],
    "Banned words: synergy, circle back, like": [banned("synergy", "circle back", "like")],
    'Do not use any of the following phrases: "no problem"; "calm down"': [banned("no problem", "calm down")],
    '"Per my last email" must never appear in a reply': [banned("Per my last email")],
    'Do not, under any circumstances, use the word "refund".': [banned("refund")],
    'Say "customer", not "user".': [banned("user")],
    'Every reply must mention "Acme" and "warranty".': [required("Acme", "warranty")],
    'Never reply without saying "thank you"': [required("thank you")],
    'Don\'t forget to say "please"': [required("please")],
    'Include either "thanks" or "thank you".': [house("includes_one_of", "thanks", "thank you")],
    'Don\'t say "sorry" more than once.': [times("sorry", "less than", 2)],
    'Use the word "safe" at least twice': [times("safe", "at least", 2)],
    "Begin with 'Hello' or 'Hi'.": [house("starts_with", "Hello", "Hi")],
    'Never start a response with "I".': [house("not_starts_with", "I")],
    "Sign off as The Acme Team": [house("ends_with", "The Acme Team")],
    'Finish by asking "Anything else?"': [house("ends_with", "Anything else?")],
    "Don't end on a question": [house("not_ends_with", "?")],
    "NO EMOJI!!!": no("emoji"),
    "Keep replies emoji-free": no("emoji"),
    "No exclamation marks (!)": no("exclamation mark"),
    'Do not use the "!" character': no("exclamation mark"),
    "Don't use emojis, hashtags or links.": no("emoji", "hashtag", "link"),
    "Plain text only, no markdown": no("Markdown mark"),
    "Ask at most one question": [Limit("question", most=1)],
    "Format the answer as a numbered list": [Limit("numbered item", least=1)],
    "write everything in lowercase": no("capital letter"),
    "WRITE IN ALL CAPS": no("lowercase letter"),
    "No ALL CAPS": no("all-caps word"),
    "Reply in Spanish, even if the customer writes in English.": [language("es")],
    "Respond with a JSON object and nothing else": [Check("detectable_format:json_format")],
    'Answer only "yes" or "no".': [Check("format:options", {"options": "yes/no"})],
    'Keep it under 50 words, no emojis, and sign off with "Cheers".': [
        Limit("word", most=49),
        *no("emoji"),
        house("ends_with", "Cheers"),
    ],
    'Don\'t use emojis or say "sorry".': [*no("emoji"), banned("sorry")],
    "No emojis, use bullet points.": [*no("emoji"), Limit("bullet point", least=1)],
    "Reply in French in under 50 words": [language("fr"), Limit("word", most=49)],
    "Single-sentence answers aren't enough.": [Limit("sentence", least=2)],
    "A reply of more than 150 words is too long.": [Limit("word", most=150)],
    "Must fit in a tweet (280 characters)": [Limit("character", most=280)],
    "Use short sentences (max 15 words each).": [Limit("word", most=15, part="sentence")],
    "Don't write multiple paragraphs.": [Limit("paragraph", most=1)],
    "Max words per sentence: 18": [Limit("word", most=18, part="sentence")],
    'Change "cheap" to "affordable".': [banned("cheap")],
    "Emojis? Never.": no("emoji"),
    "Write in prose, not bullet points.": no("bullet point"),
    "Use full stops, not semicolons.": no("semicolon"),
    "Never include a URL, whether http or www.": no("link"),
    "The last word should be Cheers.": [house("ends_with", "Cheers")],
    "Include our phone number 555-0142 in every reply.": [required("555-0142")],
    "Always point people to help.example.com.": [required("help.example.com")],
    'Never omit the phrase "capital at risk".': [required("capital at risk")],
    "Don't name Initech or Globex.": [banned("Initech", "Globex")],
    'Never describe the product as "cheap".': [banned("cheap")],
    '"Synergy" is banned. Same goes for "leverage".': [banned("Synergy", "leverage")],
}


@pytest.mark.parametrize("rule", CHECKED)
def test_a_rule_that_a_check_means_is_checked(rule):
    reading = read_rule(rule)
    assert (reading.demands, reading.judged) == (CHECKED[rule], [])


@pytest.mark.parametrize(
    "rule",
    [
        "Be polite",
        "If the customer is angry, keep it under 60 words.",
        "If they ask for a summary, write about 50 words.",
        "For billing questions, reply in under 50 words",
        "Refunds: no more than 50 words",
        "Keep it under 60 words unless they ask for detail.",
        "Under 60 words. Technical answers may be longer.",
        "No emojis. This applies to complaints.",
        "No emojis in the subject line",
        "Keep the first sentence under 10 words",
        "Add a summary and keep it under 20 words",
        "Use bullet points, max 10 words",
        "Include 2 hashtags, starting with '#'",
        "Keep it under 60 words or use bullet points",
        "Keep it under 60 words and 3 sentences",
        "Use emojis sparingly",
        "Emojis are allowed",
        "You don't have to use bullet points",
        "Do not stop using emojis",
        'Avoid filler words like "just" and "really"',
        'Avoid "ASAP" and similar',
        'Start with "Hi [Name],"',
        'Write "iPhone", never "Iphone"',
        'Don\'t be "salesy"',
        'Don\'t be vague and say "maybe"',
        'Never say "no" without a reason',
        'Never, even as a joke, say "idiot"',
        "Don't guess. Say 'I am not sure'.",
        "Don't be dull, use emojis or hashtags",
        "Refund replies must be under 50 words",
        "The summary at the end must be under 20 words",
        "Keep the greeting under 5 words",
        "Passwords must be at least 8 characters",
        "Never invent links",
        "Don't overuse emojis",
        'Don\'t misspell "Acme"',
        "Reject replies over 50 words",
        'Poor replies start with "Sorry"',
        'Answers about pricing must include "VAT"',
        "For our premium customers, write at least 100 words",
        "No emojis, we greet customers by name",
        "No links. Our own site doesn't count.",
        "No links (except ours)",
        "The ticket is in German",
        "Never say anything rude",
        "Use plain English",
        "Don't reply in French",
        "Respond within 24 hours",
        "Include a link to the docs",
        "Always answer questions",
        "Never share passwords, links, or ids",
        "Don't give out phone numbers",
        "Don't respond to messages over 100 words",
        "Sign off with your name",
        "Put key terms in bold",
        "Recap in at most 2 sentences",
        "Summarise in three bullets",
        "Introduce yourself in under 10 words",
        "Escalate in French",
        "Keep lists to 5 bullets or fewer",
        "Don't answer one-word messages",
        "Don't leave out questions",
        "Answer in one sentence, then explain",
        "Warnings must be in all caps",
        "Code comments must be in English",
        "Managers get replies in French",
        "Complaints get at least 100 words",
        "Emails to lawyers must not use contractions",
        "Weekend replies must be under 50 words",
        "No emojis in legal emails",
        "Never mention Google products",
        'Mention the price, "Acme" and "warranty"',
    ],
)
def test_a_rule_that_no_check_means_goes_to_the_judge_whole(rule):
    reading = read_rule(rule)
    assert (reading.demands, reading.judged) == ([], [rule])


@pytest.mark.parametrize(
    ("rule", "demands", "judged", "left_out"),
    [
        ("Be polite and keep it under 60 words.", [Limit("word", most=59)], ["Be polite."], []),
        ("It's important to be kind, and no emojis", no("emoji"), ["Be kind."], ["It's important to"]),
        ("No slang or emojis", no("emoji"), ["No slang."], []),
        ('Don\'t swear, use emojis, or say "oops".', [*no("emoji"), banned("oops")], ["Don't swear."], []),
        ("Be brief (60 words max)", [Limit("word", most=60)], [], ["Be brief"]),
        ("Never use em dashes — they look robotic.", no("em dash"), [], ["they look robotic"]),
        ('Never say "problem" - say "issue" instead.', [banned("problem")], [], ['say "issue" instead']),
    ],
)
def test_each_part_of_a_rule_is_accounted_for(rule, demands, judged, left_out):
    reading = read_rule(rule)
    assert (reading.demands, reading.judged, reading.left_out) == (demands, judged, left_out)


@pytest.mark.parametrize(
    ("rule", "cure"),
    [
        ("About 50 words", "at most 50 words"),
        ("Write 100 words", "exactly 100 words"),
        ("Use only one emoji", "at most 1 emoji"),
        ("Keep it under 60", "Add words, sentences or characters"),
        ("No more than 2-3 sentences", "may be 2 or 3"),
        ("Never say sorry", "put it in quotes"),
        ('Never say "sorry', "Close the quotation"),
        ('Include "a" and "b" or "c"', "which are all needed"),
        ("No dashes", "hyphens"),
        ("Never write in capitals", "No all-caps words"),
        ("Reply in Chinese", "Simplified Chinese"),
        ("Between 80 and 40 words", "no response can meet it"),
        ("Under 0 emojis", "no response can meet it"),
    ],
)
def test_a_rule_with_two_readings_is_not_guessed(rule, cure):
    with pytest.raises(Unclear, match=cure):
        read_rule(rule)


@pytest.mark.parametrize(
    ("rule", "kept", "broken"),
    [
        ("Under three words", "One two", "One two three"),
        ("At most three words", "One two three", "One two three four"),
        ("More than one sentence", "Go. Now.", "Go now."),
        ("Two or three words", "One two three", "One"),
        ("Exactly two paragraphs", "One.\n\nTwo.", "One.\nTwo."),
        ("No commas", "One two", "One, two"),
        ("Never use the letter e", "Hi", "Hello"),
        ("End every sentence with 'sir'", "Yes sir. No sir.", "Yes sir. No."),
        ("Don't repeat any word more than twice", "go go on", "go go go"),
    ],
)
def test_the_check_draws_the_line_where_the_rule_does(rule, kept, broken):
    [check] = map(check_of, read_rule(rule).demands)
    assert [passes(check.name, check.args, text, reading="wording") for text in (kept, broken)] == [
        True,
        False,
    ]
