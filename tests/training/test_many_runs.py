"""Many calls of `train` in one process."""

import gc
from pathlib import Path

import pytest


def usage():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    maps = len(Path("/proc/self/maps").read_text().splitlines())
    return {"maps": maps, "threads": int(status["Threads"]), "MB": int(status["VmRSS"].split()[0]) / 1000}


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's /proc")
@pytest.mark.parametrize("layout", ["parallel.kind=pmap", "parallel.kind=fsdp"])
def test_memory_maps_and_threads_stay_flat(runs, layout):
    """A run that is not freed holds over 2,000 maps and 50 MB. Libraries' pools may gain a few threads."""
    after = []
    for number in range(7):
        runs.train(layout, "run.steps=1", f"optim.lr={number + 1}e-4", name=f"run{number}")
        gc.collect()
        after.append(usage())
    growth = {name: after[-1][name] - after[2][name] for name in after[0]}
    assert growth["maps"] < 200 and growth["threads"] < 8 and growth["MB"] < 60, after
