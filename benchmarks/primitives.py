"""Times every primitive beside vectorised NumPy and PyTorch, on the inputs of `cort bench --primitives`.

Needs the `peers` extra. Bandwidth is the bytes of inputs and outputs over the time, beside that of a copy.
"""

from typing import Any

import harness
import jax
import jax.numpy as jnp
import torch

import cort_jax
from cort_jax.bench import plain
from cort_jax.bench.measuring import measure
from cort_jax.bench.primitive_cases import GROUP, Case, cases, sizes_on
from cort_jax.bench.primitives import compare_with_numpy, largest_error, time_call

LARGE_LOGITS = (8192, 896, 151_936)  # Qwen2.5-0.5B's output layer


def compare(case: Case) -> dict[str, Any]:
    """Times the three versions on inputs that are already on their devices, and checks that they agree."""
    on_gpu = jax.default_backend() == "gpu" and torch.cuda.is_available()
    tensors = [torch.from_numpy(array).to("cuda" if on_gpu else "cpu") for array in case.inputs]

    def with_torch() -> Any:
        result = getattr(plain, case.name)(torch, *tensors)
        if on_gpu:
            torch.cuda.synchronize()
        return result

    ours = compare_with_numpy(case)
    pytorch = time_call(with_torch)
    torch_error = largest_error(ours.outputs, [leaf.cpu() for leaf in jax.tree.leaves(pytorch.result)])
    assert ours.error <= case.tolerance, f"{case.name} differs from NumPy by {ours.error}"
    assert torch_error <= case.tolerance, f"{case.name} differs from PyTorch by {torch_error}"
    return {
        "primitive": case.name,
        "shape": case.shape,
        "compile_ms": 1e3 * ours.compile_seconds,
        "jax_ms": 1e3 * ours.seconds,
        "numpy_ms": 1e3 * ours.numpy_seconds,
        "torch_ms": 1e3 * pytorch.median,
        "vs_numpy": ours.numpy_seconds / ours.seconds,
        "vs_torch": pytorch.median / ours.seconds,
        "gb_per_s": ours.bytes / ours.seconds / 1e9,
    }


def logprobs_memory() -> dict[str, Any]:
    """Memory beyond inputs and outputs, by the compiler's analysis. Nothing of this size is allocated."""
    tokens, width, vocabulary = LARGE_LOGITS
    gradient = jax.value_and_grad(lambda *inputs: cort_jax.token_logprobs(*inputs).sum(), argnums=(0, 1))
    shapes = ((tokens, width), jnp.float32), ((vocabulary, width), jnp.float32), ((tokens,), jnp.int32)
    compiled = jax.jit(gradient).lower(*(jax.ShapeDtypeStruct(*shape) for shape in shapes)).compile()
    return {
        "shape": f"{tokens}x{width}x{vocabulary}",
        "temporary_mb": compiled.memory_analysis().temp_size_in_bytes / 1e6,
        "whole_logits_mb": 4 * tokens * vocabulary / 1e6,
    }


def copy_bandwidth(prompts: int, tokens: int) -> dict[str, Any]:
    array = jnp.ones((prompts, GROUP, tokens))
    copy = jax.jit(lambda x: x + 1)
    return {"gb_per_s": 2 * array.nbytes / measure(lambda: copy(array)).median / 1e9}


def main() -> None:
    arguments = harness.parser(__doc__).parse_args()
    sizes = sizes_on("cpu")  # PyTorch's whole logits would not fit at an accelerator's sizes
    tables = {
        **{title: [compare(case) for case in cases(size)] for title, size in sizes.items()},
        "copy": [copy_bandwidth(sizes["ten_times"].prompts, sizes["ten_times"].tokens)],
        "token_logprobs_gradient_memory": [logprobs_memory()],
    }
    harness.report(tables, as_json=arguments.json, packages=["torch"])


if __name__ == "__main__":
    main()
