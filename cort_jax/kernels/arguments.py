"""What every primitive does with its arguments before JAX sees them."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from cort_jax.errors import UserError

P = ParamSpec("P")
T = TypeVar("T")
Range = tuple[Callable[[Any], Any], str]  # a test of a setting, and the same in words

POSITIVE: Range = (lambda value: value > 0, "above 0")
NOT_NEGATIVE: Range = (lambda value: value >= 0, "at least 0")
FRACTION: Range = (lambda value: 0 <= value <= 1, "from 0 to 1")

_TOO_LARGE = (
    "JAX cuts integers to 32 bits, and these do not fit. Pass rewards as floats, and number ids from 0, as "
    "np.unique(ids, return_inverse=True) does."
)
_JIT_METHODS = ("lower", "trace", "eval_shape", "clear_cache")


def primitive(*checks: Callable[..., None], **ranges: Range) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Lets a function take anything with `__array__`, and refuses a setting outside its range.

    A setting that the caller's own `jit` traces has no value yet, and is not checked. Each of `checks` is
    called with the function's arguments.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function, updated=())
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
            arrays, settings = jax.tree.map(_as_array, (args, kwargs))
            for name, (holds, wanted) in ranges.items():
                value = settings.get(name)
                known = value is not None and not isinstance(value, jax.core.Tracer | list | tuple)
                if known and not getattr(value, "ndim", 0) and not holds(float(value)):
                    raise UserError(f"{function.__name__}: {name} must be {wanted}, but is {float(value):g}.")
            for check in checks:
                check(*arrays, **settings)
            return function(*arrays, **settings)

        vars(wrapper).update(
            {name: getattr(function, name) for name in _JIT_METHODS if hasattr(function, name)}
        )
        return wrapper

    return decorate


def on_host(value: Any) -> np.ndarray:
    """Its numbers in one row, as they are before JAX narrows them. A JAX array gives none."""
    leaves = [np.ravel(leaf) for leaf in jax.tree.leaves(value) if not isinstance(leaf, jax.Array)]
    return np.concatenate(leaves) if leaves else np.zeros(0)


def _as_array(value: Any) -> Any:
    """NumPy's scalars stay as they are, since a static argument must be hashable."""
    if not hasattr(value, "__array__") or isinstance(value, jax.Array):
        return value
    array = np.asarray(value)
    kept = jax.dtypes.canonicalize_dtype(array.dtype) if array.dtype.kind in "iu" else array.dtype
    if kept != array.dtype and (array != array.astype(kept)).any():
        raise UserError(_TOO_LARGE)
    return value if isinstance(value, np.generic) else array
