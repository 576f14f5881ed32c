"""Rewrites an answer's spelling, whether LaTeX, Unicode or a calculator's, as plain LaTeX."""

import re
import unicodedata
from collections.abc import Callable

FUNCTIONS = r"sqrt|exp|ln|log|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?"
TEXT = re.compile(r"\\(?:text(?:rm|normal|up)?|mathrm|mbox) ?\{((?:[^{}]|\{[^{}]*\})*)\}")
SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ"
SUBSCRIPTS = "₀₁₂₃₄₅₆₇₈₉"
VULGAR_FRACTIONS = "¼-¾⅐-⅞"
SYMBOLS = {
    **{"×": r"\times", "·": r"\cdot", "⋅": r"\cdot", "÷": "/", "⁄": "/", "±": r"\pm", "∓": r"\mp"},
    **{"≤": r"\le", "⩽": r"\le", "≥": r"\ge", "⩾": r"\ge", "≠": r"\ne", "≈": r"\approx", "∈": r"\in"},
    **{"√": r"\sqrt", "∛": r"\sqrt[3]", "∞": r"\infty", "∪": r"\cup", "∩": r"\cap", "∅": r"\emptyset"},
    **{"π": r"\pi", "α": r"\alpha", "β": r"\beta", "θ": r"\theta", "λ": r"\lambda", "μ": r"\mu"},
    **{"ω": r"\omega", "Ω": r"\Omega", "°": r"^\circ"},
}
_UNICODE = str.maketrans(
    {symbol: f"{latex} " for symbol, latex in SYMBOLS.items()}
    | {"−": "-", "–": "-", "、": ", ", "。": ".", "或": " or ", "和": " and ", "’": "'"}
)
_SYNONYMS = {
    **{"dfrac": r"\frac", "tfrac": r"\frac", "cfrac": r"\frac", "dbinom": r"\binom", "tbinom": r"\binom"},
    **{"leq": r"\le", "leqslant": r"\le", "geq": r"\ge", "geqslant": r"\ge", "neq": r"\ne"},
    **{"lt": "<", "gt": ">", "mid": "|", "vert": "|", "lvert": "|", "rvert": "|", "colon": ":"},
    **{"langle": "(", "rangle": ")", "lbrace": r"\{", "rbrace": r"\}", "varnothing": r"\emptyset"},
    **{"ldots": r"\dots", "cdots": r"\dots", "degree": r"^\circ", "sim": r"\approx"},
    **{"lor": " or ", "land": " and "},
    **dict.fromkeys(["left", "right", "big", "Big", "bigl", "bigr", "Bigl", "Bigr", "bigg", "Bigg"], ""),
    **dict.fromkeys(["displaystyle", "textstyle", "rm", "bf", "quad", "qquad"], " "),
}
_PROSE = re.compile(
    rf"(?<![\\A-Za-z])(?!(?:{FUNCTIONS}|pi|mod|and|inf)(?![A-Za-z]))[A-Za-z]{{3}}|[\u3040-\u9fff]"
)
_ENVIRONMENT = re.compile(r"\\(?:begin|end)\{[\w*]+\}")
_BRACKET = r"(?P<open>\\begin\b|[(\[{])|(?P<close>\\end\b|[)\]}])"
_BRACKETS = re.compile(_BRACKET)
_TAKES_ARGUMENTS = re.compile(r"\\(?:frac|binom)(?![A-Za-z])|\\sqrt(?:\[\w+\])?|\^(?!\\circ)")
_WHOLE_ARGUMENT = re.compile(r" ?([-+]?(?:\d+(?:\.\d+)?|\\(?!frac|sqrt)[A-Za-z]+|[A-Za-z]))")
_ONE_TOKEN = re.compile(r" ?(\\[A-Za-z]+|\w)")

_Rules = list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]]


def _rules(*rules: tuple[str, str | Callable[[re.Match[str]], str]]) -> _Rules:
    return [(re.compile(pattern), replacement) for pattern, replacement in rules]


def _text(match: re.Match[str]) -> str:
    """Keeps `\\text` only around what may be a unit or a word."""
    content = match[1].strip()
    is_math = re.search(
        rf"(?<![-^{{])\d|[,;:()=%]|\\circ|\b(?:or|and)\b|^(?:[deinxyzA-J]?|pi|{FUNCTIONS})$", content
    )
    before = match.string[: match.start()]
    is_unit = content in ("A", "C", "F", "H", "J", "sec") and re.search(r"[\d}] ?$", before)
    return f" {content} " if is_math and not is_unit else rf"\text{{{content}}}"


# These run before NFKC, which would turn `2³` into `23` and `1½` into `11/2`.
_SMALL_PRINT = _rules(
    (f"[{SUPERSCRIPTS}]+", r"^{\g<0>}"),
    (f"[{SUBSCRIPTS}]+", r"_{\g<0>}"),
    (
        f"[{VULGAR_FRACTIONS}]",
        lambda m: r"\frac{" + unicodedata.normalize("NFKC", m[0]).replace("⁄", "}{") + "}",
    ),
    ("[，；]", r"\g<0> "),
)
_LINES = _rules(
    (r"\\(?:begin|end)\{(?:align|gather|equation|split|cases)[a-z]*\*?\}", ""),
    (r"&(?=\s*(?:[=<>]|\\approx))|(?<==)\s*&", ""),
    (r",?\s*&", " if "),
    (r"\\\\", "\n"),
    (r"(?m)^ *(?:[-*•]|\d\.) +(?=.*\n)|(?<=\n) *(?:[*•]|\d\.) +", ""),
    (r"(?<=[-+=,;({\[]) *\n\s*|\n\s*(?=[=+)}\]]|\\approx)", " "),
    (r"(?<=\S)\.? *\n\s*(?=\S)", ", "),
)
_DECORATION = _rules(
    (r"(?<=\d)(?:,\\! ?|\{,\}|\\[, ])(?=\d{3}(?!\d))", ""),
    (r"(?<=\d)\{,\}(?=\d)", "."),
    (r"\\\\|\\([A-Za-z]+)", lambda m: _SYNONYMS.get(m[1], m[0])),
    (r"(?<!\\)\\[!()\[\]]|\\?\$|[€£¥₹`\"“”]", ""),
    (r"(?:(?<!\\)\\[,;: ]|[~\t\r ])+", " "),
    (
        r"\\(?:text(?:bf|it)|math(?:bf|it)|boldsymbol|bm|emph|underline|boxed) ?\{((?:[^{}]|\{[^{}]*\})*)\}",
        r" \1 ",
    ),
    (r"\\(?:text)?color\{\w+\}", ""),
    (r"\\operatorname ?\{(\w+)\}", r" \1 "),
    (TEXT.pattern, _text),
    (r"\\begin\{array\}\{[lcr| ]*\}", r"\\begin{matrix}"),
    (r"\\end\{array\}", r"\\end{matrix}"),
)
_SPELLING = _rules(
    (r"\s+", " "),
    (r"\.\.\.+", r"\\dots "),
    (r"^[ *_]+|[ *_.,;]+$", ""),
    (r"(?<![\w)}])\*\*|\*\*(?![\w(-])(?! [\d(])", ""),
    (r"\*\*", "^"),
    (r"\^ ?\{ ?\\circ ?\}|\^ \\circ", r"^\\circ"),
    (r"<=|>=|\+/-", lambda m: {"<": r"\le ", ">": r"\ge ", "+": r"\pm "}[m[0][0]]),
    (r"\b(?:np|numpy|math)\.(?=[a-z])|(?<=\d)\.(?=[/*])", ""),
    (r"(?i)^(?:negative|minus) (?=\d)", "-"),
    (r"(?:the )?square root of ", "sqrt "),
    (
        rf"(?<![\\A-Za-z{{])(?:{FUNCTIONS})(?= ?[(\d\\{{_^]| ?[a-z]\b)|(?<![\\A-Za-z])pi(?![A-Za-z])",
        r"\\\g<0> ",
    ),
    (r"(?<![\\A-Za-z])(?:[Ii]nfinity|inf|oo)\b", r"\\infty"),
    (r"(?<=\d)(?: [xX] |x(?=\d))(?=[\d(])", r"\\times "),
    (r"(?<=[\])]) ?U ?(?=[(\[])", r"\\cup "),
    (r"\{([^{}]+)\\choose([^{}]+)\}", r"\\binom{\1}{\2}"),
    (r"\{([^{}]+)\\over\b([^{}]+)\}", r"\\frac{\1}{\2}"),
    (r"(?<=\d)\^\{?(?:\\text\{)?(st|nd|rd|th)\}*$", r"\1"),
    (r"(?<=\\log) ?_(\d+)", r"_{\1}"),
    (r" +(?=[ _^}])|(?<=[{^_]) +", ""),
)


def has_prose(text: str) -> bool:
    """Whether there is a word of three letters or more outside LaTeX commands."""
    if "\\" in text:
        text = _ENVIRONMENT.sub("", re.sub(r"\\(?:text|math|mbox|operator)[a-z]* ?\{[^{}]*\}", "", text))
    return bool(_PROSE.search(text))


def plain_latex(answer: str) -> str:
    """One line with no decoration, one name for each command, and braces around every argument."""
    text = answer
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _apply(_SMALL_PRINT, text)).translate(_UNICODE)
    if "\\begin" not in text:  # backslashes that were escaped twice
        text = re.sub(r"\\(?=\\[a-z]{2})", "", text)
    text = _apply(_DECORATION, text).strip()
    if "matrix}" not in text and ("\n" in text or "\\\\" in text or "\\begin" in text):
        text = _apply(_LINES, text)
    return _brace_arguments(_apply(_SPELLING, text)).strip()


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """The parts of `text` with the separators between them, as `re.split` gives for one group."""
    if not re.search(separator, text):
        return [text]
    parts, depth, start = [], 0, 0
    for match in re.finditer(f"{_BRACKET}|{separator}", text):
        if match["open"] or match["close"]:
            depth += 1 if match["open"] else -1
        elif depth == 0:
            parts += [text[start : match.start()].strip(), match[0].strip()]
            start = match.end()
    return [*parts, text[start:].strip()]


def closing_bracket(text: str, start: int) -> int | None:
    """Where the bracket at `start` closes. Any kind closes any other, as in `(1, 2]`."""
    depth = 0
    for match in _BRACKETS.finditer(text, start):
        depth += 1 if match["open"] else -1
        if depth == 0:
            return match.start()
    return None


def _apply(rules: _Rules, text: str) -> str:
    for pattern, replacement in rules:
        text = pattern.sub(replacement, text)
    return text


def _brace_arguments(text: str) -> str:
    """`\\frac12`, `\\sqrt(x+1)` and `2^10` become `\\frac{1}{2}`, `\\sqrt{x+1}` and `2^{10}`."""
    # From the right, so that an edit moves no command that is still to come.
    for command in reversed(list(_TAKES_ARGUMENTS.finditer(text))):
        takes_two = command[0] in (r"\frac", r"\binom")
        at = command.end()
        for _ in range(2 if takes_two else 1):
            start = at + text.startswith(" ", at)
            if text.startswith(("{", "("), start) and (close := closing_bracket(text, start)):
                argument, end = text[start + 1 : close], close + 1
            elif token := (_ONE_TOKEN if takes_two else _WHOLE_ARGUMENT).match(text, at):
                argument, end = token[1], token.end()
            else:
                break
            text = f"{text[:at]}{{{argument}}}{text[end:]}"
            at += len(argument) + 2
    return text
