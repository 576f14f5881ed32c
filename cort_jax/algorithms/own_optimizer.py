"""A user's Optax transformation. It is checked on the model's shapes alone, so before any weights load."""

import hashlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.extend.core import Literal

from cort_jax.engine.update import UpdateRule, initial_state
from cort_jax.errors import UserError
from cort_jax.models.spec import Spec
from cort_jax.models.weights import abstract_decoder, as_params
from cort_jax.time_limit import TimeLimit
from cort_jax.user_code import FUNCTION_SECONDS, reporting_errors

_HOW_IT_IS_CALLED = (
    "It is called under `jax.jit` as `init(params)` and `update(grads, state, params)`, with dicts like "
    "`Model.params`. It gets no loss value and no loss function, so choose one that needs no line search."
)


class OwnState(NamedTuple):
    """`injected` has the values that `init` gave to the settings of `optax.inject_hyperparams` in `state`."""

    state: optax.OptState
    injected: dict[str, jax.Array]


def injected_settings(state: optax.OptState) -> dict[str, jax.Array]:
    """Those that `optax.inject_hyperparams` keeps in a state, by their places in it."""
    leaves = {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}
    return {place: leaf for place, leaf in leaves.items() if ".hyperparams[" in place}


def as_transformation(given: Any) -> optax.GradientTransformation:
    """Also takes an object with the same two methods, such as an `optax.MultiSteps`."""
    methods = [getattr(given, name, None) for name in ("init", "update")]
    if isinstance(given, type) or not all(map(callable, methods)):
        cure = "Names go in optim.kind." if isinstance(given, str) else "Give one such as `optax.adam(1e-6)`."
        raise UserError(f"`optimizer` takes an Optax GradientTransformation, not {given!r:.60}. {cure}")

    def init(params: Any) -> OwnState:
        state = given.init(params)
        return OwnState(state, injected_settings(state))

    def update(grads: Any, own: Any, params: Any = None) -> tuple[Any, OwnState]:
        """A saved state holds the old injected settings, which would undo a new learning rate on resuming."""
        now = init(params).injected if own.injected else {}

        def current(path: Any, leaf: jax.Array) -> jax.Array:
            place = jax.tree_util.keystr(path)
            return jnp.where(now[place] != own.injected[place], now[place], leaf) if place in now else leaf

        updates, state = given.update(grads, jax.tree.map_with_path(current, own.state), params)
        return updates, OwnState(state, now)

    return optax.GradientTransformation(init, update)


def check_and_describe(rule: UpdateRule, spec: Spec) -> dict[str, str]:
    """What a run stores to know the optimiser again: its state's form, and a hash of its update's formula."""
    params = as_params(decoder := abstract_decoder(spec))
    limit = TimeLimit(FUNCTION_SECONDS)
    with reporting_errors("`optimizer`", _HOW_IT_IS_CALLED):
        state = limit.call(lambda: jax.eval_shape(initial_state, rule, decoder), "`optimizer`")
        trace = jax.make_jaxpr(rule.transformation().update, return_shape=True)
        formula, (updates, after) = limit.call(lambda: trace(params, state, params), "`optimizer`")
    for what, found, source, wanted in (
        ("updates", _arrays(updates, types=False), "params", _arrays(params, types=False)),
        ("a state", _arrays(after.state), "init", _arrays(state.state)),
    ):
        for path in (path for path in wanted | found if found.get(path) != wanted.get(path)):
            raise UserError(
                f"`optimizer` returned {what} with {found.get(path, 'nothing')} at {path or 'the top'}, "
                f"where `{source}` has {wanted.get(path, 'nothing')}. Make them the same."
            )
    if len({jax.tree.structure(after), jax.tree.structure(state)}) > 1:
        raise UserError("`optimizer` returned a state of other classes than `init` did. Make them the same.")
    operations = sorted(
        f"{each.primitive} {[str(x.val) for x in each.invars if isinstance(x, Literal)]}"
        for each in formula.eqns
    )
    return {
        "name": f"an `optimizer` from Python that has {_describe_state(state.state)}",
        "formula": _hash(operations),
    }


def _describe_state(state: Any) -> str:
    """Its classes, and a hash of its arrays' names, shapes and types."""

    def classes(tree: Any) -> list[str]:
        node = tree.node_data()
        own = [node[0].__name__] if node and node[0].__module__ != "builtins" else []
        return own + [name for child in tree.children() for name in classes(child)]

    names = sorted(set(classes(jax.tree.structure(state))) - {"EmptyState", "MaskedNode", "MaskedState"})
    if not (arrays := _arrays(state)):
        return "no state"
    return f"the state {' + '.join(names) or 'of arrays'} ({_hash(arrays)})"


def _hash(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def _arrays(tree: Any, *, types: bool = True) -> dict[str, str]:
    """Each array's type and shape, as in `float32[2, 8]`, by its place in the tree."""
    return {
        jax.tree_util.keystr(path): f"{leaf.dtype if types else ''}{list(leaf.shape)}"
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
