"""A script that compares formulas with math-verify, one JSON request and one JSON reply a line.

It runs in its own process because a signal cannot interrupt a long integer power, and math-verify's alarm
works only on the main thread. It imports nothing from the package, so that it starts without JAX.
"""

import dataclasses
import faulthandler
import functools
import json
import logging
import re
import sys
import zlib
from typing import Any, NoReturn

import sympy
from math_verify import LatexExtractionConfig, parse, verify
from sympy.parsing import sympy_parser

MEMORY_LIMIT = 2 * 2**30

# math-verify's own list of units has single letters, so that it reads `\pi r^2 h` as `\pi r^2`.
_UNIT = re.compile(
    r"(?<=[\w})])(?:\\[, ]|\s)*(?:\\(?:text|mbox)\{[^{}]*\}|\s(?:[mck]m|kg|ft|(?:square )?[a-z]{3,}s|feet))"
    r"(?:\^\{?\d\}?)?$"
)
_LATEX = LatexExtractionConfig(
    boxed_match_priority=0,
    normalization_config=dataclasses.replace(LatexExtractionConfig().normalization_config, units=False),
)


class Refused(BaseException):
    """Not an `Exception`, which math-verify would swallow and report as a wrong answer."""


def forbid_evaluation() -> None:
    """Stops SymPy from running text as Python.

    `parse_expr` ends in `eval`. math-verify calls it for plain expressions, which are switched off below,
    and `sympify` calls it for any string, which is how the LaTeX parser reads its numbers.
    """

    def read_number(text: str, *_: Any, **__: Any) -> sympy.Number:
        if re.fullmatch(r"-?\d+", text):
            return sympy.Integer(int(text))
        return sympy.Float(text) if re.fullmatch(r"-?\d*\.?\d*([eE][-+]?\d+)?", text) else refuse()

    def refuse(*_: Any) -> NoReturn:
        raise Refused("Answers are never evaluated as Python.")

    sympy_parser.parse_expr = read_number
    sympy_parser.eval_expr = refuse


@functools.lru_cache(maxsize=2**16)
def parsed(answer: str) -> Any:
    """The answer as a SymPy object, or None if it is not valid LaTeX."""
    latex = re.sub(r"\\?\$|(?<!\\)\\[()\[\]]", "", answer).replace("\n", " ").strip().rstrip(".")
    found = parse(
        f"\\boxed{{{_UNIT.sub('', latex)}}}",
        [_LATEX],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=None,
        raise_on_error=True,
    )
    return found[0] if found else None


def fingerprint(formula: Any) -> complex:
    """The value at a fixed point, summed over a collection's members. Raises if there is no such value."""
    if isinstance(formula, sympy.Interval):
        return fingerprint(formula.start) + fingerprint(formula.end)
    if isinstance(formula, sympy.Tuple | sympy.FiniteSet | sympy.MatrixBase):
        return sum(map(fingerprint, formula), 0j)
    if not isinstance(formula, sympy.Expr) or formula.has(sympy.UnevaluatedExpr):  # a percentage has two
        raise TypeError("not a single value")
    point = {
        symbol: sympy.Float(1 + zlib.crc32(symbol.name.lower().encode()) / 2**32)
        for symbol in formula.free_symbols
    }
    if any(len(symbol.name) > 1 for symbol in point):  # math-verify equates `\text{ab}` with `a b`
        raise TypeError("a name")
    return complex(formula.xreplace(point).evalf())


def inspect(answer: str) -> dict[str, Any]:
    formula = parsed(answer)
    try:
        value = fingerprint(formula)
    except Exception:  # SymPy raises many kinds; without a fingerprint the full comparison decides
        return {"valid": formula is not None, "value": None}
    return {"valid": True, "value": [value.real, value.imag]}


def compare(reference: str, answer: str) -> bool:
    return bool(verify(parsed(reference), parsed(answer), timeout_seconds=None, raise_on_error=True))


def serve(timeout: float) -> None:
    if sys.platform == "linux":
        import resource

        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        if hard == resource.RLIM_INFINITY or hard > MEMORY_LIMIT:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, hard))
    logging.disable()
    # `simplify` imports modules on first use, which takes time and evaluates strings of SymPy's own.
    compare("(x + 1)^2", "x^2 + 2x + 1")
    forbid_evaluation()
    print(json.dumps("ready"), flush=True)
    for line in sys.stdin:
        answers = json.loads(line)
        # This watchdog is a C thread, so it ends the process whatever Python is doing, and even if the
        # parent has gone.
        faulthandler.dump_traceback_later(timeout, exit=True)
        try:
            reply = inspect(*answers) if len(answers) == 1 else compare(*answers)
        except (Exception, Refused):
            reply = None
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve(float(sys.argv[1]))
