"""Finds whole expressions in running text, so that no number is taken out of a formula or a list."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from cort_jax.verifiers.normal_form import MAX_ANSWER_LENGTH, NAME
from cort_jax.verifiers.notation import (
    FUNCTIONS,
    SUBSCRIPTS,
    SUPERSCRIPTS,
    SYMBOLS,
    VULGAR_FRACTIONS,
    has_prose,
)
from cort_jax.verifiers.units import MEASURE, SCALES

# How many lines that have digits but no expression are tried. Responses that loop have thousands.
_LINES = 50

# A dollar sign opens a formula only if another closes it. In `$5 and $10`, neither does.
SPAN = re.compile(
    r"\$\$[^$]{1,1000}\$\$|\\\[(?:[^\\]|\\[^\[\]]){1,1000}+\\\]|\\\((?:[^\\]|\\[^()]){1,1000}+\\\)"
    r"|\$(?:[^$\n\\ ]|\\.)(?:[^$\n\\]|\\.){0,1000}+(?<! )\$(?!\d)|\$ [^$\n]{1,1000} \$(?!\d)"
)
_OPERATOR = "[+=<>^/×·÷±≤≥≠≈∈]"
_LETTERS = (
    r"(?!(?:is|of|to|in|so|at|by|it|or|on|as|be|we|he|if|an|So|It|We|He|If|In)\b)[A-Za-z]{1,2}(?![A-Za-z'’])"
)
_POWER = r"(?:square |cubic )?"
_RATE = rf"(?:(?:per |/ ?){_POWER}(?:{MEASURE}|[mshgL])\b(?: squared)?)"
_WHOLE_UNIT = (
    r"degrees (?:[Cc]elsius|[Ff]ahrenheit)"
    rf"|{_POWER}(?:{MEASURE}|[mgL](?![\w'’^(-]|\.\w| ?[-+*=]))(?: ?{_RATE}| an? (?:hour|minute|second)\b)*"
    rf"|{_RATE}"
)
# An expression is a run of these, with or without spaces. Any other word or mark ends it.
_ATOMS = [
    r"\d+(?:\.\d+)?[A-Za-z]*|(?<![\w.])\.\d+",
    SPAN.pattern,
    r"\\begin\{(?:[^\\]|\\(?!end|begin).){1,1000}+\\end\{[\w*]+\}",
    r"\\(?:text|math|mbox)[a-z]* ?\{[^{}]{0,100}\}|\\[A-Za-z]+(?: [a-z]\b)?|\\[^\n]",
    rf"[-+^/%(){{}}\[\],$€£¥₹−–{SUPERSCRIPTS}{SUBSCRIPTS}{VULGAR_FRACTIONS}{''.join(SYMBOLS)}](?!>)|=(?!>)",
    # These are also punctuation or Markdown, which has a space on one side only.
    r"(?<=[\w)}\]!%$])(?:\*\*?|[_:]|[<>]=?)(?=[\w({\\$-])|(?<=[\w)}\]!%$] )(?:\*\*?|[<>]=?)(?= )",
    r"(?<=\d ):(?= \d)|(?<=\d )x(?= [\d$])|(?<=\S)\||\|(?=\S)",
    # A factorial, unless the sentence ends there.
    r"(?<=[\dn)])!(?=[.,/)}*=]| [-+*/=a-z\\])(?!\*\*)",
    # Functions, and letters that are variables because they stand beside an operator or a digit.
    rf"(?<![A-Za-z'’])(?=[A-Za-z])(?:(?:{FUNCTIONS})(?: [a-z]\b|(?= ?[(\d\\_^]))|pi\b|[a-z]{{3,}}(?=\()"
    rf"|{_LETTERS}(?=[\d_(²³]|[-*][\w(]\b| ?{_OPERATOR}| [-*] | ?\\(?:[lg]e|in|ne))"
    rf"|(?:(?<={_OPERATOR}|[-({{)}}_√π])|(?<=\w\*)|(?<={_OPERATOR} )|(?<= [-*] )){_LETTERS}"
    r"|(?<=\d )[b-fi-knp-rt-z](?![\w'’]|-[a-z]{2}|\.m)|(?<=[+^{])[a-z]{3,4}\b|[a-z]{3,4}(?=[+^}])"
    # Words that are part of a value: units, scales, bounds and spoken operators.
    rf"|(?<=[\d$}}] )(?:{_WHOLE_UNIT}|{'|'.join(SCALES)}|percent|squared|cubed|factorial|base(?= \d)"
    r"|or (?:more|less|fewer|greater|higher|lower|above|below)"
    r"|(?:plus|minus|times|over|divided by|choose|mod|(?:out )?of|to the power(?: of)?)(?= \d))\b"
    r"|(?:[Nn]egative|(?:square|cube) root of)(?= \d))",
    r"(?<=\d)[百千万亿]+|分之",
]
_ATOM = "|".join(_ATOMS)
# The look-ahead passes over spaces and the insides of words without trying each kind of atom.
_RUN = re.compile(rf"(?! |(?<=[A-Za-z])[A-Za-z])(?:{_ATOM})(?: *+(?:{_ATOM}))*+")
# Markup, and the calculator's notes in GSM8K.
_IGNORED = re.compile(r"<<[^<>]{0,200}>>|</?[a-z_|]{1,30}>")
_HINT = re.compile(rf"[\d\\$π∞{VULGAR_FRACTIONS}]|\bpi\b")
_VALUE = re.compile(rf"[\dπ∞{VULGAR_FRACTIONS}]|(?<![A-Za-z])(?:pi|infty)\b")
_CUT = re.compile(
    rf"(?P<span>{SPAN.pattern})|(?P<open>[(\[{{])|(?P<close>[)\]}}])|, "
    r"|(?<=\d)(?<!_\d) +(?=\$?\d)(?!\d{3}\b|\d+/\d)"
)
_LIST_GAP = re.compile(r"[*_]*(?P<noun> [a-z]+)??(?:,? (?P<word>and|or|to) |, |[和或、])[*_]*")
# The hyphen of "10-15" in a sentence is no minus sign.
_RANGE = re.compile(r"^(\d+)-(?=\d+(?: [a-z]+)?$)")
_DENIED = re.compile(
    r"[*_]* (?:is (?:wrong|incorrect|impossible|not (?:possible|right|correct))|does not work)\b"
)
_CONTINUES = re.compile(r"[-+] |[*/×÷^²³]")
_ARITHMETIC = re.compile(r"^[-+*/×÷\d\s.()$%]*=\s*(?=[^=,]+$)")
# In a sentence, `500g` is a mass. `2g` may as well be a product.
_GLUED_UNIT = re.compile(r"(?<=[\d.]\d)(?=[mgL](?![\w^]))")
_STATES = re.compile(r"(?::|\b(?:is|get|obtain|have|So|Thus|Hence|Therefore),?)[ *]*$")
_DESCRIBES = re.compile(r"\b(?:not|than|is at (?:most|least)|divisible by|multiple of|[Ss]tep) [*_]*$")


@dataclass(frozen=True)
class Expression:
    """`text` is at `start:end` of the line in which it was found."""

    text: str
    start: int
    end: int


def find_expressions(line: str) -> list[Expression]:
    """Each number, formula or list of them. A lone name such as `$x_1$` is none, nor is "5 is wrong"."""
    found: list[Expression] = []
    for run in _RUN.finditer(line):
        if run[0].isdigit():
            found.append(Expression(run[0], *run.span()))
            continue
        if not _HINT.search(run[0]) and "=" not in run[0]:
            continue
        for start, end in _pieces(line, *run.span()):
            text = line[start:end]
            if _CONTINUES.match(text) and "=" not in text:
                if found:  # it goes on from before a noun, as in `16 eggs - 7 eggs` or `5 meters^2`
                    start = found.pop().start
                elif text[0] in "-+" and not line.endswith("is ", 0, start):  # a bullet or a dash
                    start += 2
                text = line[start:end]
            if _is_value(text):
                found.append(Expression(text if "$" in text else _GLUED_UNIT.sub(" ", text), start, end))
    found = _join_lists(line, found) if len(found) > 1 else found
    return [each for each in found if not _DENIED.match(line, each.end)]


def last_expression(text: str) -> str | None:
    """The last one that is stated, which in "18, not 19" is 18."""
    lines, tries = text.splitlines(), 0
    while lines and tries < _LINES:
        line = lines.pop()
        if not _HINT.search(line):
            continue
        tries += 1
        line = _IGNORED.sub("", _with_its_block(line, lines))
        if len(line) > 2 * MAX_ANSWER_LENGTH:
            last = _HINT.search(line[::-1])
            end = len(line) - (last.start() if last else 0)
            line = line[max(0, end - 2 * MAX_ANSWER_LENGTH) : end + 100]
        for expression in reversed(find_expressions(line)):
            found, start = expression.text, expression.start
            if "=" in found or not _DESCRIBES.search(line, max(0, start - 20), start):
                return tidy(_RANGE.sub(r"\1 to ", _conclusion(found)))
    return None


def tidy(expression: str) -> str:
    """Drops the delimiters around a formula, and the arithmetic before its result."""
    if expression.isdigit():
        return expression
    if SPAN.fullmatch(expression):
        width = 2 if expression.startswith(("$$", "\\")) else 1
        expression = expression[width:-width].strip()
    return _ARITHMETIC.sub("", expression)


def _with_its_block(line: str, before: list[str]) -> str:
    """Moves the earlier lines of a displayed formula from `before` to the line that closes it."""
    for opener, closer in (("$$", "$$"), ("\\[", "\\]"), ("\\begin{", "\\end{")):
        if line.count(closer) % 2 if opener == closer else line.count(closer) > line.count(opener):
            for count in range(1, min(len(before), _LINES) + 1):
                if opener in before[-count]:
                    line = "\n".join([*before[-count:], line])
                    del before[-count:]
                    return line
    return line


def _pieces(line: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Cuts a run at the commas and brackets that belong to the sentence, and trims each piece."""
    cuts: list[tuple[int, int]] = []
    opened: list[int] = []
    for match in _CUT.finditer(line, start, end):
        at = match.start()
        if match["open"]:
            opened.append(at)
            if re.search(rf"(?:%|\b(?:{MEASURE})) \($", line[max(start, at - 14) : at + 1]):
                cuts.append((at, at))
        elif match["close"] and opened:
            opened.pop()
        elif not match["span"] and not opened and match[0] != "}":
            cuts.append(match.span())
    cuts += [(at, at + 1) for at in opened if line[at] != "{" and (at == start or line[at - 1] == " ")]
    for cut_start, cut_end in [*sorted(cuts), (end, end)]:
        piece = line[start:cut_start]
        yield start + len(piece) - len(piece.lstrip(" ,")), start + len(piece.rstrip(" ,-–/"))
        start = cut_end


def _is_value(text: str) -> bool:
    if text[:1].isdigit() or re.search(r"[a-z)] ?= ?[a-z]", text):
        return True
    inner = text.strip("$ ").removeprefix("\\(").removesuffix("\\)").strip(" .,")
    if re.fullmatch(r"[A-Z]+\d+", inner) or (NAME.fullmatch(inner) and not has_prose(inner)):
        return bool(re.match(rf"(?:{FUNCTIONS})|e$|\\text", inner))
    return bool(
        _VALUE.search(text) or (re.search(r"[A-Za-z]", inner) and (SPAN.search(text) or "\\" in text))
    )


def _is_derivation(text: str) -> bool:
    """Whether it is an equation that does not just give a name its value."""
    return "=" in text and not NAME.fullmatch(text.partition("=")[0].removeprefix("\\(").strip("$& \n"))


def _conclusion(text: str) -> str:
    """The last equation of an aligned derivation. Rows that each give a name its value stay together."""
    block = re.search(r"(?s)\\begin\{align\w*\*?\}(.*)\\end", text)
    rows = re.split(r"\\\\(?!\s*&)(?:\s*\\(?:Rightarrow|implies|q?quad))*", block[1]) if block else []
    rows = [row for row in rows if row.strip()]
    return rows[-1].replace("&", "").strip() if any(map(_is_derivation, rows[:-1])) else text


def _join_lists(line: str, found: list[Expression]) -> list[Expression]:
    """`3 and 8` is one answer. `After day 3, 8 remain` holds two numbers."""
    chains, certain = [[found[0]]], [False]
    for item in found[1:]:
        gap = _LIST_GAP.fullmatch(line, chains[-1][-1].end, item.start)
        if gap and (_is_derivation(chains[-1][-1].text) or _is_derivation(item.text)):  # "2x = 8, or x = 4"
            gap = None
        if gap and (not gap["noun"] or (gap["word"] == "or" and line.startswith(gap["noun"], item.end))):
            chains[-1].append(item)
            certain[-1] |= gap[0] != ", " or len(chains[-1]) > 2
        else:
            chains.append([item])
            certain.append(False)
    joined = []
    for chain, is_certain in zip(chains, certain, strict=True):
        start, end = chain[0].start, chain[-1].end
        before, closes = line[max(0, start - 12) : start], not line[end : end + 3].strip("*. ")
        is_list = is_certain or not before or before.endswith("are ") or (closes and _STATES.search(before))
        only_repeats = len({item.text for item in chain}) == 1
        joined += [Expression(line[start:end], start, end)] if is_list and not only_repeats else chain
    return joined
