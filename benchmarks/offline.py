"""GPUs that are not there: XLA's GPU compiler runs without a GPU, though it can then run or tune nothing."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path
from typing import Any

_TARGET = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100"
dnn_version_info { major: 9 minor: 10 patch: 2 }
runtime_version { major: 12 minor: 9 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84942979072
}
"""
# How other cards differ from that.
_CHANGES = {
    "h100": {},
    "rtx4090": {
        "H100": "RTX 4090",
        "major: 9 feature_extension: ACCELERATED_FEATURES": "major: 8 minor: 9",
        "core_count: 132": "core_count: 128",
        "threads_per_core_limit: 2048": "threads_per_core_limit: 1536",
        "232448": "101376",
        "233472": "102400",
        "3352320000000": "1008000000000",
        "84942979072": "25232932864",
    },
    "t4": {
        "H100": "T4",
        "major: 9 feature_extension: ACCELERATED_FEATURES": "major: 7 minor: 5",
        "core_count: 132 fpus_per_core: 128": "core_count: 40 fpus_per_core: 64",
        "threads_per_core_limit: 2048": "threads_per_core_limit: 1024",
        "232448": "65536",
        "233472": "65536",
        "3352320000000": "320000000000",
        "52428800": "4194304",
        "84942979072": "15569256448",
    },
}


def load_compiler(*, install: bool) -> None:
    """Makes JAX's CUDA plugin importable. It lives apart, since JAX would look for a GPU at every start."""
    version = importlib.metadata.version("jax")
    folder = Path.home() / ".cache" / "cort_jax" / f"cuda-compiler-{version}"
    packages = [f"jax-cuda12-plugin=={version}", f"jax-cuda12-pjrt=={version}"]
    packages += ["nvidia-cuda-nvcc-cu12", "nvidia-cuda-runtime-cu12"]
    if not (folder / "jax_plugins").exists():
        if not install:
            sys.exit(f"This needs {' '.join(packages)}. Add --install to put them in {folder}.")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(folder)]
        subprocess.run([*pip, *packages], check=True)
    sys.path.append(str(folder))

    import jax
    from jax._src.cudnn import fused_attention_stablehlo

    jax.config.update("jax_platforms", "cpu")
    fused_attention_stablehlo.check_cudnn_version = lambda: 91_002  # it would load the library
    if jax.__version_info__ >= (0, 11):  # Pallas asks the default device which GPU it is
        from jax._src.pallas.triton import gpu_info

        gpu_info.registry["cpu"] = lambda: gpu_info.get_gpu_info_from_version(gpu_info.GpuVersion.H100)


def h100s(count: int) -> list[Any]:
    return gpus("h100", count)


def gpus(card: str, count: int) -> list[Any]:
    from jax.experimental.topologies import get_topology_desc

    target = _TARGET
    for old, new in _CHANGES[card].items():
        target = target.replace(old, new)
    topology = f"1x{-(-count // 8)}x{min(count, 8)}"
    return get_topology_desc(platform="cuda", target_config=target, topology=topology).devices
