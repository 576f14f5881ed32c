"""A script that compares formulas with SymPy, one JSON request and one JSON reply a line.

It runs in its own process because a signal cannot interrupt a long integer power. It imports nothing from the
package, so that it starts without JAX.

The LaTeX parser is math-verify's. Its comparison is not used: it rounds to six places, so that all tiny
values are equal, and it ignores the case of letters.
"""

import faulthandler
import functools
import json
import random
import re
import sys
from typing import Any, NoReturn

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational
from sympy.parsing import sympy_parser

MEMORY_LIMIT = 2 * 2**30
DIGITS = 60
TOLERANCE = sympy.Float("1e-40")

# Products that need their sign: the parser reads `2(3)` as the mixed number 5, and `x^{2}(x+1)` as a call.
_BINOMIAL = r"\\binom\{[^{}]*\}\{[^{}]*\}"
_PRODUCT = re.compile(
    rf"(?:(?<![\w.])(?<![_^]\{{)\d+|\)|{_BINOMIAL}) ?(?=[(\[]|\\binom)|(?:\)|{_BINOMIAL}) ?(?=\d|\\frac)"
    r"|(?<![\\A-Za-z_])[A-Za-z](?:\^\{(?!-1)[^{}]*\} ?(?=\()| ?(?=\([^(),]+[-+]))"
)
# It also reserves these letters, which then take no subscript.
_RESERVED = re.compile(r"(?<![\\A-Za-z])[eEI](?=_)")


class Refused(BaseException):
    """Not an `Exception`, which would pass for invalid LaTeX and so for a wrong answer."""


def forbid_evaluation() -> None:
    """Stops SymPy from running text as Python.

    `parse_expr` ends in `eval`. `sympify` calls it for any string, which is how the LaTeX parser reads its
    numbers.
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
def parsed(latex: str) -> Any:
    """The formula as a SymPy object with exact numbers, or None if it is not valid LaTeX."""
    latex = _RESERVED.sub(r"\\mathcal{\g<0>}", _PRODUCT.sub(r"\g<0>\\cdot ", latex))
    try:
        formula = latex2sympy(
            latex,
            is_real=True,
            convert_degrees=True,
            normalization_config=None,
            conversion_config=ConversionConfig(lowercase_symbols=False),
        )
        exact = {number: sympy.Rational(str(number)) for number in formula.atoms(sympy.Float)}
    except MemoryError:
        raise
    except Exception:  # the parser raises no narrower kind
        return None
    return formula.xreplace({**exact, sympy.Symbol("i", real=True): sympy.I})


@functools.lru_cache(maxsize=2**16)
def value_at(formula: Any, seed: int = 0, digits: int = DIGITS) -> Any:
    """The value at a point that the seed and the variables' names fix, or None if there is no finite one."""
    if not isinstance(formula, sympy.Expr) or formula.is_Matrix or formula.has(sympy.Sum, sympy.Integral):
        return None
    point = {
        symbol: sympy.Float(1 + random.Random(f"{seed} {symbol.name}").random(), digits)
        for symbol in formula.free_symbols
    }
    try:
        at_point = formula.xreplace(point).replace(_is_unknown_function, _stand_in)
        value = at_point.evalf(digits, maxn=2 * digits)
    except (TypeError, ValueError, ZeroDivisionError):  # such as a derivative, whose variable became a number
        return None
    if not (value.is_number and value.is_finite):
        return None
    # What is left of a zero after rounding changes with the precision. A tiny value does not.
    may_be_zero = digits == DIGITS and abs(value) < TOLERANCE
    if may_be_zero and not is_close(value, value_at(formula, seed, 2 * digits)):
        return sympy.S.Zero
    return value


def _is_unknown_function(node: Any) -> bool:
    return isinstance(node, AppliedUndef)


def _stand_in(call: Any) -> Any:
    """Formulas that are equal for every function `u` are equal for this one."""
    return sympy.Rational(random.Random(call.name).random()) + sympy.Add(*call.args) ** 2


def is_close(first: Any, second: Any) -> bool:
    return second is not None and bool(abs(first - second) <= TOLERANCE * abs(first))


def fingerprint(formula: Any) -> Any:
    """A number that equal formulas share, or None. For a relation it does not change with the scale."""
    if not isinstance(formula, Relational):
        return None if isinstance(formula, sympy.MatrixBase) else value_at(formula)
    if not all(isinstance(side, sympy.Expr) and not side.is_Matrix for side in formula.args):
        return None
    here, there = (value_at(formula.lhs - formula.rhs, seed) for seed in (0, 1))
    return here / there if here and there else None


def inspect(latex: str) -> dict[str, Any]:
    formula = parsed(latex)
    number = None if (value := fingerprint(formula)) is None else complex(value)
    return {"valid": formula is not None, "value": None if number is None else [number.real, number.imag]}


def same_expression(first: Any, second: Any, slack: float = 0.0) -> bool:
    """Values show that two expressions differ. That they agree takes a proof, unless they are constants."""
    values = value_at(first), value_at(second)
    if None not in values:
        is_constant = not any(each.atoms(sympy.Symbol, AppliedUndef) for each in (first, second))
        if slack:
            return is_constant and bool(abs(values[0] - values[1]) <= slack)
        if not is_close(*values):
            return False
        if is_constant and values[0]:  # `2^{500} + 1` and `2^{500}` also agree to 40 digits
            return (first.doit() - second.doit()).is_zero is not False
    if any(each.has(sympy.Sum) and each.free_symbols for each in (first, second)):
        return bool(first == second)  # summing a series would run into the time limit
    first, second = first.doit(), second.doit()
    if first.has(sympy.nan, sympy.zoo):
        return False
    return bool(first == second or sympy.simplify(first - second) == 0)


def same_relation(first: Any, second: Any) -> bool:
    """Whether one is the other with terms moved across, and multiplied by a constant."""
    first, second = (each.reversed if each.rel_op in (">", ">=") else each for each in (first, second))
    sides = (*first.args, *second.args)
    if first.rel_op != second.rel_op or not all(isinstance(side, sympy.Expr) for side in sides):
        return False
    ratio = sympy.simplify((first.lhs - first.rhs) / (second.lhs - second.rhs))
    return bool(ratio.is_number and (ratio.is_nonzero if first.rel_op in ("==", "!=") else ratio.is_positive))


def same(first: Any, second: Any, slack: float = 0.0) -> bool:
    if getattr(first, "is_Matrix", False) or getattr(second, "is_Matrix", False):
        first, second = first.doit(), second.doit()
        are_matrices = isinstance(first, sympy.MatrixBase) and isinstance(second, sympy.MatrixBase)
        return are_matrices and first.shape == second.shape and all(map(same_expression, first, second))
    if isinstance(first, sympy.Expr) and isinstance(second, sympy.Expr):
        return same_expression(first, second, slack)
    if isinstance(first, Relational) and isinstance(second, Relational):
        return same_relation(first, second)
    if isinstance(first, sympy.And) and isinstance(second, sympy.And) and len(first.args) == len(second.args):
        return all(any(same(link, other) for other in second.args) for link in first.args)
    return bool(first == second)


def compare(first: str, second: str, slack: float = 0.0) -> bool:
    return same(parsed(first), parsed(second), slack)


def serve(timeout: float) -> None:
    if sys.platform == "linux":
        import resource

        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        if hard == resource.RLIM_INFINITY or hard > MEMORY_LIMIT:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, hard))
    # `simplify` imports modules on first use, which takes time and evaluates strings of SymPy's own.
    compare("(x + 1)^2", "x^2 + 2x + 1")
    forbid_evaluation()
    print(json.dumps("ready"), flush=True)
    for line in sys.stdin:
        arguments = json.loads(line)
        # This watchdog is a C thread, so it ends the process whatever Python is doing, and even if the
        # parent has gone.
        faulthandler.dump_traceback_later(timeout, exit=True)
        try:
            reply = inspect(*arguments) if len(arguments) == 1 else compare(*arguments)
        except (Exception, Refused):
            reply = None
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve(float(sys.argv[1]))
