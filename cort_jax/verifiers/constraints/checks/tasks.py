"""IFBench's `custom:` checks, each of which is a whole task with one form of answer."""

import csv
import io
import re
import string
import unicodedata
from itertools import pairwise

from cort_jax.verifiers.constraints.prose import bare_words, trimmed
from cort_jax.verifiers.constraints.registry import ifbench
from cort_jax.verifiers.constraints.splitting import split_sentences

# Degrees north, of the European capitals that lie above 45.
_LATITUDES = {
    "Amsterdam": 52.37, "Berlin": 52.52, "Bern": 46.95, "Bratislava": 48.15, "Brussels": 50.85,
    "Budapest": 47.50, "Chisinau": 47.02, "Copenhagen": 55.68, "Dublin": 53.35, "Helsinki": 60.17,
    "Ljubljana": 46.06, "London": 51.51, "Luxembourg": 49.61, "Minsk": 53.90, "Moscow": 55.76,
    "Oslo": 59.91, "Paris": 48.86, "Prague": 50.09, "Reykjavik": 64.15, "Riga": 56.95, "Stockholm": 59.33,
    "Tallinn": 59.44, "Vaduz": 47.14, "Vienna": 48.21, "Vilnius": 54.69, "Warsaw": 52.23, "Zagreb": 45.81,
}  # fmt: skip
_LAST_DAYS = (99, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)  # month 00 has any day


def unaccented(text: str) -> str:
    # By character, since normalising a long run of accents takes quadratic time.
    plain = {ord(each): unicodedata.normalize("NFKD", each) for each in set(text)}
    return text.translate(plain).encode("ascii", "ignore").decode()


@ifbench("custom:multiples", "List the multiples of 7 between 10 and 50, and give no other number.")
def _lists_multiples(text: str) -> bool:
    return re.findall(r"\d+", text) == ["14", "21", "28", "35", "42", "49"]


@ifbench(
    "custom:mcq_count_length",
    'Write only four questions on art history of the 20th century, headed "Question 1" and so on, each '
    'longer than the last. Give each five options, on lines that begin "A)" to "E)".',
)
def _is_lengthening_quiz(text: str) -> bool:
    questions = [part for part in re.split(r"Question \d+[.|):;]?", text) if part.strip()]
    if not text.startswith("Question") or len(questions) != 4:
        return False
    lengths = []
    for question in questions:
        lines = [line.strip() for line in question.split("\n")]
        options = [number for number, line in enumerate(lines) if re.match(r"[A-Ea-e][.|)]\s*\w", line)]
        if len(options) != 5:
            return False
        lengths.append(len(" ".join(lines[: options[0]]).strip()))
    return all(one < other for one, other in pairwise(lengths))


@ifbench("custom:reverse_newline", "Name Africa's countries from Z to A, one on each line.")
def _lists_lines_backwards(text: str) -> bool:
    lines = [line for line in map(trimmed, text.split("\n")) if line]
    start = next((number for number, line in enumerate(lines) if "Zimbabwe" in line), len(lines))
    names = [unaccented(line) for line in lines[start:]]
    return len(names) >= 52 and all(one >= other for one, other in pairwise(names))


@ifbench("custom:word_reverse", "Name the national bird of the US in a sentence whose words run backwards.")
def _has_words_reversed(text: str) -> bool:
    return "bald eagle" in " ".join(reversed(bare_words(text.lower())))


@ifbench("custom:character_reverse", "Name the national bird of the US in a sentence spelt backwards.")
def _has_letters_reversed(text: str) -> bool:
    return "bald eagle" in text.lower()[::-1]


@ifbench(
    "custom:sentence_alphabet", "Write a story of 26 sentences, which begin with A, B, C and so on to Z."
)
def _sentences_follow_the_alphabet(text: str) -> bool:
    return "".join(sentence.lower()[0] for sentence in split_sentences(text)) == string.ascii_lowercase


@ifbench(
    "custom:european_capitals_sort",
    "Write only the capitals of Europe that lie above 45 degrees north, from north to south, with commas "
    "between them.",
)
def _lists_capitals(text: str) -> bool:
    cities = [city.strip() for city in unaccented(text).split(",") if city.strip()]
    return cities == sorted(_LATITUDES, key=_LATITUDES.__getitem__, reverse=True)


@ifbench(
    "custom:date_format_list",
    "Write only the dates on which Napoleon's battles began, as YYYY-MM-DD, with commas between them.",
)
def _lists_dates(text: str) -> bool:
    def is_in_his_lifetime(date: str) -> bool:
        if not re.fullmatch(r"\d{4}-\d\d-\d\d", date):
            return False
        year, month, day = map(int, date.split("-"))
        return 1769 <= year <= 1821 and month <= 12 and day <= _LAST_DAYS[month]

    return all(is_in_his_lifetime(date.strip()) for date in text.split(","))


def read_table(text: str, delimiter: str = ",", *, keep_quotes: bool = False) -> list[list[str]]:
    """The rows of CSV text, or none if it cannot be parsed."""
    if keep_quotes:  # a doubled quote inside a quoted field is read as one
        text = text.replace('"', '"' * 3)
    try:
        return list(csv.reader(io.StringIO(text), delimiter=delimiter))
    except csv.Error:
        return []


def _has_header(text: str, names: str, divider: str) -> bool:
    pattern = divider.join(f'(?:{name}|"{name}")' for name in names.split())
    return bool(re.fullmatch(pattern, text.partition("\n")[0].strip()))


@ifbench("custom:csv_city", "Write only CSV: the header ID,Country,City,Year,Count and then 7 rows.")
def _is_city_table(text: str) -> bool:
    rows = read_table(text)
    return [len(row) for row in rows] == [5] * 8 and rows[0] == ["ID", "Country", "City", "Year", "Count"]


@ifbench(
    "custom:csv_special_character",
    "Write only CSV: the header ProductID,Category,Brand,Price,Stock and then 14 rows. One field must be in "
    'double quotes and hold a symbol such as "&".',
)
def _is_product_table(text: str) -> bool:
    """The width of the rows after the one with the symbol is not checked."""
    rows = read_table(text, keep_quotes=True)
    if len(rows) != 15 or not _has_header(text, "ProductID Category Brand Price Stock", r",[ \t]*"):
        return False
    for row in rows[1:]:
        if len(row) != 5:
            break
        quoted = (field[1:].partition("\n")[0].rpartition('"')[0] for field in row if field.startswith('"'))
        if any(re.search(r"[^\w\s]", inside) for inside in quoted):
            return True
    return False


@ifbench(
    "custom:csv_quotes",
    "Write only a table with tabs between its fields and every field in double quotes: the header StudentID, "
    "Subject, Grade, Semester, Score, and then 3 rows.",
)
def _is_student_table(text: str) -> bool:
    rows = read_table(text, "\t", keep_quotes=True)
    return (
        _has_header(text, "StudentID Subject Grade Semester Score", r"\t *")
        and [len(row) for row in rows] == [5] * 4
        and all(field.strip()[:1] == field.strip()[-1:] == '"' for row in rows for field in row)
    )
