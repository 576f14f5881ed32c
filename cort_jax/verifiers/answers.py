"""Finds the final answer in a solution."""

import re
from collections import deque
from itertools import pairwise

from cort_jax.verifiers.expressions import SPAN, find_expressions, last_expression, tidy
from cort_jax.verifiers.loops import loops
from cort_jax.verifiers.normal_form import CHOICE, NAME, normal_form
from cort_jax.verifiers.notation import has_prose

# How far past a marker the answer is sought, and after how many markers. Responses that loop have thousands.
_REACH = 1000
_MARKERS = 50

ANSWER_PHRASE = re.compile(
    r"\banswer\b[*_]{0,2}(?: to (?:\w+ ){1,3}?(?=is))? ?(?:is\b|:)|答案[是为:：]", re.IGNORECASE
)
_HEADING = re.compile(r"^[#* ]{0,8}(?:final )?answer[* \r]{0,4}$", re.IGNORECASE | re.MULTILINE)
_TAG = re.compile(r"<(/?)(?:final_)?answer>", re.IGNORECASE)
_BRACE = re.compile(r"\\(?:boxed|fbox) *\{|\\boxed (?=[\w\\-])|\\.|[{}]", re.DOTALL)
_LEAD_IN = re.compile(
    r"^(?:[\s:：*_]|\b(?:option|choice|approximately|about|therefore|thus|then|indeed|simply|just|exactly"
    r"|still|also|again|equal to|(?-i:[a-z]+ly)(?= [\d$\\]))\b,?)+",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(
    r"(?<!\.)\.[*_]*(?:\s|$)|![*_]*(?:\s+[A-Z]|\s*$)|[\n。]"
    r"|[,;]? (?:because|since|which|so|as)\b"
)
_REMARK = re.compile(
    r"(?:in|un)?(?:not|correct|right|wrong|known|clear|valid|the|as|in|of|consistent|reasonable|plausible"
    r"|verified|confirmed|sensible|accurate|exact|unique|complete|simplified|reduced|rounded|fine|good"
    r"|ok(?:ay)?|final|below|above|given|likely|an? (?:\w+ )?(?:integer|number|fraction|decimal))\b",
    re.IGNORECASE,
)
_CLAUSE = re.compile(r"(?:that|s?he|they|it|there|we|a total of|the (?!same))\b|[^a-z]")
_FIRM_WORD = re.compile(r"[^a-z]|(?:yes|no|none|true|false)\b")
_LIST_START = re.compile(r"[:* \r]*\n\s*1[.)] ")
_SUPPOSITION = re.compile(r"\b(?:if|whether|suppose|assume) (?:the|our|my) answer is$", re.IGNORECASE)
_MATH_MARKUP = re.compile(r"\\(?:q?quad|text|[()\[\],;\\ ])|[${}*&]|\s")
_NEW_THOUGHT = re.compile(
    r"[.!?]\s+[A-Z]|\b(?:rather|actually|wait|no|not|but|so|thus|then|therefore|hence|i\.e|answer|which"
    r"|equivalently|giv(?:es|ing)|means|get)\b",
    re.IGNORECASE,
)
_DANGLES = re.compile(r"(?:\s[+×÷=]|\b(?:and|or|but|so|then|the|an|of|to|with|for|from|by|because|which))\Z")
_GOES_ON = re.compile(r"(?:[.!?;]\s+|\n\s*|,? (?:and|but|so|then|after|before) )[A-Za-z]+,? [A-Za-z]")


def extract_answer(text: str, *, truncated: bool = False) -> str | None:
    """What is in `<answer>`, after `####`, in `\\boxed{}` or after "answer is", else the last expression.

    The first of these kinds that occurs decides, and of several of one kind the last wins. A response that is
    only a choice letter or a formula is its own answer. Pass the text without its thinking block.

    A text that was cut off or that loops has only a marked answer: its last number is a step, or padding.
    """
    text = text.strip()
    if marked := _tagged(text) or _after_hashes(text) or _boxed(text) or _after_phrase(text):
        return marked
    if truncated or _stops_midway(text) or loops(text):
        return None
    if "\n" not in text and len(text) <= _REACH:
        formula = ("\\" in text or "^" in text) and not (has_prose(text) or " is " in text)
        if formula or (CHOICE.match(text.lstrip("*$")) and normal_form(text).choice):
            return text
    return last_expression(text)


def _stops_midway(text: str) -> bool:
    """Whether a text shows by itself that it was cut off: it has gone on past its last number, to no end."""
    tail = re.split(r"\d", text[-_REACH:])[-1]
    return bool(_DANGLES.search(tail) or (tail[-1:].isalpha() and _GOES_ON.search(tail)))


def gold_answer(text: str) -> str | None:
    """The answer in an `answer` field, which holds either a worked solution or the answer alone."""
    text = text.strip()
    if tagged := _tagged(text):
        return tagged
    if "####" in text:
        return text.rpartition("####")[2].strip().partition("\n")[0] or None
    if marked := _boxed(text) or _after_phrase(text):
        return marked
    return (last_expression(text) if "\n" in text and _is_working(text) else None) or text or None


def _is_working(text: str) -> bool:
    """Whether several lines are a solution, and not the parts of one answer."""
    if re.search(r"\nA: [^\n]*$", text) and not re.search(r"(?m)^B: ", text):  # as GSM8K's samples end
        return True
    parts = re.sub(r"(?m)^\W*\w+(?: \w+)?: ", "", SPAN.sub("x", text[-_REACH:]))
    has_sentence = any(has_prose(line) and normal_form(line).number is None for line in parts.splitlines())
    return has_sentence or bool(re.search(r"\d ?[-+*/×x] ?[\d.]+ ?=", parts))


def _tagged(text: str) -> str | None:
    tags = deque(_TAG.finditer(text), maxlen=_MARKERS)
    if not tags:
        return None
    contents = [text[one.end() : other.start()] for one, other in pairwise(tags) if other[1] and not one[1]]
    if not tags[-1][1] and not re.match(r" (?:tag|and)", rest := text[tags[-1].end() :]):
        contents.append(rest)  # `</answer>` is cut off when it is a stop string
    content = next((each.strip() for each in reversed(contents) if each.strip(" \r\n.…")), None)
    if content is None:
        return None
    if marked := _after_hashes(content) or _boxed(content) or _after_phrase(content):
        return marked
    if "\n" in content:
        return (last_expression(content) if _is_working(content) else None) or tidy(content)
    if option := re.search(r"\b(?:[Oo]ption|[Cc]hoice)(?: is)? (\(?[A-J]\)?)\.?$", content[-_REACH:]):
        return option[1]
    if has_prose(content) and len(content.split()) > 2:
        if re.match(r"\W*[A-Z][a-z]* ", content) and not normal_form(content).choice:  # a sentence
            return last_expression(content) or content
        if content.lstrip("$-")[:1].isdigit():
            return _opening_answer(content[:_REACH]) or content
    return tidy(content)


def _after_hashes(text: str) -> str | None:
    pieces = text.split("####")[1:][-_MARKERS:]
    for distance, piece in enumerate(reversed(pieces)):
        line, _, rest = piece.strip().partition("\n")
        line = line[:_REACH].strip("#: \r")
        if line.isdecimal():
            return line
        if not line or ANSWER_PHRASE.search(line):
            continue
        if boxed := _boxed(line):
            return boxed
        form = normal_form(line)
        # `####` also opens a Markdown heading, which has words and is followed by its section.
        is_numbered = re.match(r"\W*(?:step\b|\d+\. )", line, re.IGNORECASE)
        if rest and re.match(r"\W*[A-Za-z]{3}|.*=", line):
            continue
        if form.number is not None:
            return line
        if not is_numbered and not has_prose(line) and (form.choice or re.search(r"[\d\\]", line)):
            return tidy(line)
        if distance == 0 and not rest and not is_numbered and (answer := _opening_answer(line)):
            return answer
    return None


def _boxed(text: str) -> str | None:
    """The last box, with those before it if they form a list, as one box for each root does."""
    if "\\boxed" not in text and "\\fbox" not in text:
        return None
    boxes = _boxes(text)[-_MARKERS:]
    items: dict[tuple[str | None, object], str] = {}
    for index in reversed(range(len(boxes))):
        start, _, content = boxes[index]
        before = text[boxes[index - 1][1] if index else 0 : start]
        is_listed = index > 0 and len(before) <= 100 and _continues_a_list(before)
        if not items and not is_listed:
            return content
        label = re.search(r"(?<![\w\\+-])([A-Za-z](?:_\w|_\{\w+\})?) ?= ?$", before[-20:])
        item = f"{label[1]} = {content}" if label else content
        form = normal_form(item)
        items.setdefault((form.name, form.key if form.number is None else form.number), item)
        if not is_listed:
            break
    if len(items) > 1 and len({value for _, value in items}) == 1 and any(name is None for name, _ in items):
        return boxes[-1][2]
    joint = " or " if len(boxes) > 1 and re.search(r"\bor\b", text[boxes[-2][1] : boxes[-1][0]]) else ", "
    return joint.join(reversed(items.values())) or None


def _boxes(text: str) -> list[tuple[int, int, str]]:
    """The start, end and content of each box that is closed, is not empty and holds no other."""
    boxes: list[tuple[int, int, str]] = []
    opened: list[re.Match[str] | None] = []
    first = min(at for at in (text.find("\\boxed"), text.find("\\fbox")) if at >= 0)
    bare = 0
    for match in _BRACE.finditer(text, first):
        token = match[0]
        if token == "}":
            box = opened.pop() if opened else None
            is_innermost = box and not (boxes and boxes[-1][0] > box.start())
            if box and is_innermost and (content := text[box.end() : match.start()].strip()):
                boxes.append((box.start(), match.end(), content))
        elif token == "\\boxed ":
            bare += 1
            following = re.split(r"\$|\\[)\]]|\n", text[match.end() : match.end() + 100])[0]
            if bare <= _MARKERS and (content := _opening_answer(following) or ""):
                boxes.append((match.start(), match.end() + len(content), content))
        elif token != "\\{" and token.endswith("{"):
            opened.append(None if token == "{" else match)
    return boxes


def _continues_a_list(gap: str) -> bool:
    """Whether the text between two boxes joins them, and does not correct or conclude."""
    if _NEW_THOUGHT.search(gap):
        return False
    if re.search(r"[,;和或、]|\b(?:and|or)\b", re.sub(r"\\[,;]", "", gap)):
        return True
    bare = re.sub(r"^(?:-|\(?\w[.)])", "", _MATH_MARKUP.sub("", gap))
    return not bare or bool(bare.endswith("=") and NAME.fullmatch(bare[:-1]) and not has_prose(bare))


def _after_phrase(text: str) -> str | None:
    if "nswer" not in text and "NSWER" not in text and "答案" not in text:
        return None
    ends = [
        (match.end(), match[0]) for pattern in (ANSWER_PHRASE, _HEADING) for match in pattern.finditer(text)
    ]
    for end, marker in sorted(ends, reverse=True)[:_MARKERS]:
        following = text[end : end + _REACH]
        if _LIST_START.match(following) or _SUPPOSITION.search(text, max(0, end - 30), end):
            continue
        # "Answer:" often introduces the whole working, whose first number is not the result.
        may_be_working = not marker.lower().endswith(("is", "是", "为"))
        if answer := _opening_answer(following, may_be_working):
            return answer
    return None


def _is_list_of_numbers(text: str) -> bool:
    members = normal_form(text).members
    return bool(members) and all(each.number is not None for each in members)


def _opening_answer(text: str, may_be_working: bool = False) -> str | None:
    """The answer with which `text` begins, or None if it begins with a remark such as "correct"."""
    text = _LEAD_IN.sub("", text)
    span = SPAN.match(text)
    stop = _SENTENCE_END.search(text, span.end() if span else 0)
    phrase, rest = (text[: stop.start()], text[stop.start() :]) if stop else (text, "")
    phrase = phrase.strip(" \r*_")
    if may_be_working and re.match(r"\d[^\n]*=", phrase) and re.search(r"=", rest):
        return None
    if choice := CHOICE.match(phrase):
        form = normal_form(phrase)
        return choice[0] if form.choice and form.number is None else phrase
    if (span and span[0] == phrase) or not (has_prose(phrase) or re.search(r"\b(?:is|of|to|in|at) ", phrase)):
        return tidy(phrase) if re.search(r"[\w∞∅]", phrase) else None
    if expressions := find_expressions(phrase):
        first = expressions[0]
        if first.start == 0 and _is_list_of_numbers(phrase):  # "3 apples and 4 pears"
            return phrase
        if first.start > 0 and (may_be_working or not _CLAUSE.match(phrase)):
            return None
        results = [each for each in expressions if "=" in each.text]
        is_calculation = results and not NAME.match(results[-1].text.lstrip("$\\( "))
        return tidy((results[-1] if is_calculation else first).text)
    if len(phrase.split()) > 3 or _REMARK.match(phrase):
        return None
    # A plain word may describe the answer that is still to come: "the answer is even. ... So it is 62."
    return phrase if _FIRM_WORD.match(phrase) or last_expression(rest) is None else None
