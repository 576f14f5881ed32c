"""What a first run on real hardware meets, with stand-ins for that hardware."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from cort_jax.bench.workload import SHAPES
from cort_jax.engine import cache_shapes, hardware, mesh
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.device_memory import device_memory
from cort_jax.engine.devices import Devices
from cort_jax.engine.forward import Compute
from cort_jax.engine.micro_batches import MicroBatching
from cort_jax.engine.stream import TokenGroup
from cort_jax.errors import UserError
from cort_jax.models.spec import Recurrence

GIB = 2**30
FIXTURES = Path(__file__).parent / "fixtures" / "format_1_rl"

# JAX opens this backend whenever it would open an accelerator's. It records the share that a GPU would give.
FAKE_ACCELERATOR = """
import json, os, sys
import jax.extend.backend

shares = []

def record():
    shares.append(os.environ.get("XLA_CLIENT_MEM_FRACTION"))
    raise RuntimeError("there is no such device")

jax.extend.backend.register_backend_factory("fake", record, fail_quietly=True)
{}
print(json.dumps(shares))
"""


def shares_at_opening(code, folder):
    """Runs `code` in a new process, in a copy of some stored runs."""
    stored = shutil.copytree(FIXTURES, folder / "stored")
    environment = {"HOME": str(folder), "PYTHONPATH": os.pathsep.join(sys.path), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", FAKE_ACCELERATOR.format(code)]
    done = subprocess.run(command, cwd=stored, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "report muon",
        "export muon exported",
        "check muon.yaml engine.attention=cudnn",
        "plan muon.yaml --accelerator h100 optim.schedule=cosine",
    ],
)
def test_the_commands_that_run_no_model_open_no_accelerator(tmp_path, command):
    code = f"from cort_jax.cli.app import app; assert not app({command.split()}, standalone_mode=False)"
    assert shares_at_opening(code, tmp_path) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "load('muon')",
        "evaluate('muon', 'rows.jsonl', overrides=['eval.limit=1', 'reward.functions=[own_code.py:length]'])",
    ],
)
def test_python_claims_its_share_before_the_devices_open(tmp_path, call):
    assert shares_at_opening(f"import cort_jax; cort_jax.{call}", tmp_path) == ["0.9"]


class Card:
    """A GPU of which JAX asks 72 GiB. Its pool is made by the first allocation."""

    platform = "gpu"

    def __init__(self, pool):
        self.stats = {"bytes_limit": 72 * GIB, "bytes_in_use": 0, "pool_bytes": 0}
        self.pool = pool

    def allocate(self):
        self.stats |= {"bytes_in_use": GIB, "pool_bytes": self.pool}

    def memory_stats(self):
        return dict(self.stats)


def test_a_card_that_another_program_shares_counts_as_the_pool_that_jax_got(monkeypatch, caplog):
    devices = Devices(jax.devices()[:2])
    devices.mesh = SimpleNamespace(local_devices=[Card(72 * GIB - 256), Card(64 * GIB)])
    monkeypatch.setattr(jax, "device_put", lambda _, card: card.allocate())
    monkeypatch.setattr(os, "environ", {})
    assert devices.capacity() == 64 * GIB
    assert devices.free_bytes() == 63 * GIB
    assert ["72.0 GiB and got 64.0" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("setting", [{"PREALLOCATE": "false"}, {"ALLOCATOR": "cuda_async"}])
def test_a_pool_that_grows_on_demand_is_no_limit(monkeypatch, setting):
    monkeypatch.setattr(os, "environ", {f"XLA_PYTHON_CLIENT_{key}": value for key, value in setting.items()})
    card = Card(2 * GIB)
    card.allocate()
    assert device_memory(card) == (72 * GIB, GIB)


@pytest.mark.parametrize("kernel", ["blockwise", "cudnn"])
@pytest.mark.parametrize("budget", [1024, 6144, 8192])
def test_short_prompts_fork_no_more_recurrent_states_than_the_cache_leaves_room_for(kernel, budget):
    spec = replace(SHAPES["small"], recurrence=Recurrence(3, 16, 32, 128, 128, 4))
    compute = Compute("bfloat16", spec.vocabulary, 128, platform="gpu", attention=kernel)
    batching = MicroBatching.of(EngineConfig(micro_batch_tokens=budget), spec, compute).for_prefill("gpu")
    groups = [TokenGroup(range(12), [[0]])] * 256
    counts = [len(packed.responses) for [packed] in batching.own_rounds([groups])]
    assert sum(counts) == 256

    def states(rows):
        """The bytes that are set aside for those rows' states and for the forks, counted in states."""
        without = replace(spec, recurrence=replace(spec.recurrence, run=0))
        room = [cache_shapes.working_bytes(each, "bfloat16", budget, rows) for each in (spec, without)]
        return (room[0] - room[1]) / cache_shapes.state_bytes(spec, "bfloat16")

    assert max(counts) < states(256) - 256 <= 64


def test_a_mesh_of_one_host_fetches_nothing_from_the_others(monkeypatch):
    monkeypatch.setattr(mesh, "process_allgather", lambda values, **_: np.concatenate([values, values]))
    devices = mesh.MeshDevices(jax.local_devices(), sharded=True)
    doubled = devices.each(lambda x: 2 * x, shared=0)(np.arange(4))
    assert devices.fetch(doubled).tolist() == [0, 2, 4, 6]


def test_a_pod_without_a_coordinator_is_refused_before_any_work(runs, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    with pytest.raises(UserError, match=r"parallel\.processes=4"):
        runs.train()
    assert not (runs.folder / "run").exists()


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({}, None),
        ({"amd": True}, "AMD GPU"),
        ({"amd": True, "platforms": "cpu"}, None),
        ({"amd": True, "capability": "gfx942"}, None),
        ({"capability": "9.0", "plugins": ["jax_cuda13_plugin"]}, None),
        ({"capability": "9.0", "plugins": ["jax_cuda12_plugin", "jax_cuda13_plugin"]}, "both installed"),
        ({"capability": "7.5"}, "no bfloat16"),
        ({"capability": "7.5", "dtype": "float32"}, None),
    ],
)
def test_hardware_that_is_used_badly_is_named_once(monkeypatch, tmp_path, caplog, machine, expected):
    for plugin in machine.get("plugins", ()):
        (tmp_path / f"{plugin}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(hardware, "_AMD_DRIVER", tmp_path if machine.get("amd") else tmp_path / "none")
    settings = SimpleNamespace(values={"jax_platforms": machine.get("platforms")})
    monkeypatch.setattr(hardware, "jax", SimpleNamespace(config=settings))
    capability = machine.get("capability")
    platform = "gpu" if capability else "cpu"
    device = SimpleNamespace(platform=platform, compute_capability=capability, device_kind="card")
    hardware.warn_once.cache_clear()
    for _ in range(2):
        hardware.announce_hardware(EngineConfig(dtype=machine.get("dtype", "auto")), device)
    assert [expected in message for message in caplog.messages] == [True] * bool(expected)
