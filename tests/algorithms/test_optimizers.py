import shutil
from collections import Counter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from orbax.checkpoint import v1 as ocp
from safetensors.numpy import load_file

import cort_jax
from cort_jax.algorithms.config import OptimConfig
from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.bench.workload import SHAPES
from cort_jax.errors import TrainingError
from cort_jax.runs.optimizer_state import optimizer_parts
from tests.engine.plain import relative_error
from tests.tiny_runs import RUBRIC_ROWS, column, loaded, read, same_tensors, saved, saved_steps

pytestmark = pytest.mark.usefixtures("traced_once")

FSDP = ("parallel.kind=fsdp", "parallel.devices=4")
LORA = ("lora.rank=2", "lora.alpha=6")
SLOW = pytest.mark.slow


class Odd(NamedTuple):
    key: jax.Array
    flag: jax.Array
    count: int
    nothing: jax.Array
    start: dict


def noisy():
    """Its state has a key, a boolean, a Python number, an empty array, and the very arrays of `params`."""

    def update(grads, state, params):
        key, now = jax.random.split(state.key)
        scale = jax.random.uniform(now) + state.flag + state.count
        grads = jax.tree.map(lambda g, p, start: g * scale + 0.1 * (p - start), grads, params, state.start)
        return grads, state._replace(key=key, flag=~state.flag, count=state.count + 1)

    return optax.GradientTransformation(
        lambda params: Odd(jax.random.key(1), jnp.array(True), 0, jnp.zeros(0), params), update
    )


def intricate():
    adam = optax.inject_hyperparams(optax.adamw, "mu_dtype")(
        optax.linear_schedule(1e-3, 0, 10), eps=1e-3, mu_dtype=jnp.bfloat16
    )
    parts = optax.multi_transform(
        {"all / others": adam, "frozen": optax.set_to_zero()},
        lambda params: {name: "frozen" if "embed" in name else "all / others" for name in params},
    )
    return optax.chain(noisy(), optax.MultiSteps(parts, 2))


def choice(name):
    return ((), {"optimizer": intricate()}) if name == "own" else ((f"optim.kind={name}",), {})


def changes(run, runs):
    start = load_file(runs.model / "model.safetensors")
    return {name: tensor - start[name] for name, tensor in saved(run).items()}


def test_optax_adam_from_python_equals_the_built_in_one_and_warns_of_the_keys_it_replaces(runs, caplog):
    settings = "optim.max_grad_norm=0.01", "optim.eps=1e-4"
    built_in = runs.train(*settings, name="built_in")
    own = runs.train(*settings, "optim.lr=5", "optim.kind=muon", optimizer=optax.adam(1e-3, eps=1e-4))
    assert relative_error(changes(own, runs), changes(built_in, runs)) < 1e-4
    assert "optim.kind, optim.lr, optim.eps have no effect: the `optimizer` from Python" in caplog.text
    assert "lr" not in read(own / "metrics.jsonl")[0]


def test_the_gradient_is_clipped_first_and_a_run_without_state_resumes(runs):
    run = runs.train("optim.max_grad_norm=0.01", "run.steps=1", optimizer=optax.sgd(2.0))
    assert column(run, "grad_norm")[0] > 0.01
    assert np.sqrt(sum(np.sum(x**2) for x in changes(run, runs).values())) == pytest.approx(0.02, rel=1e-3)
    assert saved(runs.train(optimizer=optax.sgd(2.0)), "counters")["updates"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("own", ()),
        ("muon", ()),
        pytest.param("muon", LORA, marks=SLOW),
        pytest.param("adafactor", (), marks=SLOW),
        *(pytest.param(name, (*LORA, *FSDP), marks=SLOW) for name in ("own", "adafactor")),
        pytest.param("own", ("parallel.devices=4",), marks=SLOW),
    ],
)
def test_a_run_resumes_exactly_and_then_exports_and_loads(runs, name, settings):
    kind, given = choice(name)
    settings = *kind, *settings, "run.steps=4", "run.save_every=1", "run.keep=4"
    run = runs.train(*settings, **given)
    whole = {part: saved(run, part) for part in ("weights", "optimizer", "counters")}
    rates = column(run, "lr")
    shutil.rmtree(run / "checkpoints" / "4")  # at step 3, MultiSteps holds half of its gradients
    runs.train(*settings, **given)
    for part, tensors in whole.items():
        assert same_tensors(saved(run, part), tensors), part
    assert column(run, "lr") == rates == pytest.approx([1e-3] * 3 + [9e-4 if given else 1e-3])

    exported = load_file(cort_jax.export(run, runs.folder / "exported") / "model.safetensors")
    start = load_file(runs.model / "model.safetensors")
    moved = {name for name in start if not np.array_equal(exported[name], start[name])}
    assert "model.layers.1.mlp.up_proj.weight" in moved
    assert not given or "model.embed_tokens.weight" not in moved
    assert cort_jax.load(run).step == 4


@SLOW
@pytest.mark.parametrize("name", ["own", "muon", "adafactor"])
def test_a_state_is_sharded_and_moves_between_layouts(runs, name, cort):
    kind, given = choice(name)
    expected = runs.train(*kind, "run.steps=4", name="one", **given)
    runs.train(*kind, "run.steps=1", **given)
    for folder in ("run", "new"):
        _, _, optimizer = loaded(runs.config(*kind, *FSDP, name=folder), **given)
        leaves = [x for x in jax.tree.leaves(optimizer.state) if x.size > 16]
        assert sum(x.addressable_shards[0].data.size for x in leaves) * 4 == sum(x.size for x in leaves)
    runs.train(*kind, *FSDP, "run.steps=3", **given)
    run = runs.train(*kind, "parallel.devices=2", "run.steps=4", **given)
    found, wanted = ({k: x for k, x in changes(each, runs).items() if x.any()} for each in (run, expected))
    assert relative_error(found, wanted) < 1e-2
    assert "csr" in cort("eval", run, runs.file(RUBRIC_ROWS))


def test_a_gradient_that_is_not_finite_leaves_any_state_as_it_was(runs):
    _, model, optimizer = loaded(runs.config(), optimizer=intricate())

    def snapshot():
        return jax.tree.map(np.array, (model.decoder, optimizer_parts(optimizer, model.decoder)))

    before = snapshot()
    optimizer.update(model, jax.tree.map(lambda x: np.full((1, *x.shape), np.nan), model.decoder), Counter())
    jax.tree.map(np.testing.assert_array_equal, snapshot(), before)
    assert (optimizer.updates, optimizer.skipped_in_a_row) == (0, 1)


def test_a_changed_bit_of_the_state_sets_the_checkpoint_aside(runs, capsys):
    given = {"optimizer": optax.sgd(0.1, momentum=0.9, accumulator_dtype=jnp.bfloat16)}
    run = runs.train("run.save_every=1", **given)
    expected, trees = saved(run), ocp.load_checkpointables(run / "checkpoints" / "2")
    next(iter(trees["optimizer"].values())).view(np.uint16).flat[0] ^= 1
    ocp.save_checkpointables(run / "checkpoints" / "2", trees, overwrite=True)
    assert same_tensors(saved(runs.train(**given)), expected)
    assert "checksum of `optimizer` is wrong" in capsys.readouterr().out
    assert list(run.glob("damaged/2-*/optimizer"))


def test_another_optimiser_is_refused_and_nothing_is_moved(runs):
    adamw, own = runs.train(name="adamw"), runs.train(name="own", optimizer=optax.adam(1e-3, eps=1e-4))
    had_own = r"an `optimizer` from Python that has the state ScaleByAdamState \(\w{8}\), and now has"
    for run, settings, optimizer, message in [
        (adamw, ["optim.kind=muon"], None, "optim.kind=adamw, and now has optim.kind=muon"),
        (
            adamw,
            [],
            optax.sgd(1),
            "optim.kind=adamw, and now has an `optimizer` from Python that has no state",
        ),
        (own, [], None, f"{had_own} optim.kind=adamw"),
        (own, [], optax.lion(1e-3), f"{had_own} .* ScaleByLionState"),
        (own, [], optax.adam(1e-3, mu_dtype=jnp.bfloat16), had_own),
    ]:
        with pytest.raises(cort_jax.UserError, match=f"was trained with {message}.*export the run"):
            runs.train(*settings, "run.steps=3", name=run.name, optimizer=optimizer)
        assert saved_steps(run) == [2] and not (run / "damaged").exists()


def test_an_optimiser_with_the_same_state_takes_it_over_with_a_warning(runs, caplog):
    runs.train(optimizer=optax.adam(1e-3))
    for optimizer, warned in [(optax.adam(1e-3), False), (optax.adam(2e-3), True), (optax.yogi(1e-3), True)]:
        caplog.clear()
        assert loaded(runs.config(), optimizer=optimizer)[2].updates == 2
        assert ("other settings or another formula" in caplog.text) == warned


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("muon", "18.0.inner_states.muon.inner_state.0.mu.model.layers.mlp.up_proj.weight"),
        ("adafactor", "16.0.inner_states.layers.inner_state.0.v_col.model.layers.mlp.up_proj.weight"),
    ],
)
def test_the_names_that_checkpoints_hold_stay_the_same(kind, name):
    optimizer = Optimizer(OptimConfig(kind=kind), 1)
    optimizer.state = optimizer.abstract_state(SHAPES["qwen2.5-0.5b"])
    assert name in optimizer_parts(optimizer, None)["optimizer"]


def test_a_new_injected_rate_replaces_the_saved_one(runs, caplog):
    sgd = optax.inject_hyperparams(optax.sgd)
    before = saved(runs.train("run.steps=1", optimizer=sgd(0.5)))
    run = runs.train(optimizer=sgd(0.0))
    assert column(run, "lr") == [0.5, 0] and same_tensors(saved(run), before)
    assert "other settings" in caplog.text


def updating(update):
    return optax.GradientTransformation(lambda _: jnp.zeros((), int), update)


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ("muon", "not 'muon'. Names go in optim.kind"),
        (optax.adam, r"not <function adam.*optax.adam\(1e-6\)"),
        (optax.MultiSteps, "takes an Optax GradientTransformation"),
        (optax.lbfgs(), "value_fn.*no line search"),
        (optax.polyak_sgd(), "'value'.*no loss value"),
        (updating(lambda *_: 1 / 0), r"raised ZeroDivisionError.*test_optimizers.py, line"),
        (optax.masked(optax.sgd(1), {"kernel": True}), "raised ValueError.*dicts like `Model.params`"),
        (
            updating(lambda g, s, p: (jax.tree.map(jnp.sum, g), s)),
            r"updates with \[\] at \['\w+\..*`params` has",
        ),
        (
            updating(lambda g, s, p: (g, s + 0.5)),
            r"a state with float32\[\] at the top, where `init` has int32",
        ),
    ],
)
def test_a_bad_optimiser_is_refused_before_the_run_begins(runs, optimizer, message):
    with pytest.raises(cort_jax.UserError, match=f"(?s)`optimizer` .*{message}"):
        runs.train(optimizer=optimizer)
    assert not (runs.folder / "run" / "base").exists()


def test_divergence_blames_the_rate_that_was_used(runs):
    with pytest.raises(TrainingError, match="Lower the learning rate of `optimizer` or"):
        runs.train(optimizer=optax.sgd(1e30))
