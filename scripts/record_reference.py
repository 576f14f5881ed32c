"""Records what `transformers` computes for the tiny models, so that the default tests need no torch.

Run it from the repository's root, with the `peers` extra: python -m scripts.record_reference
"""

import json
import tempfile
from pathlib import Path

import transformers

from tests.models.comparison import RECORDED, transformers_results
from tests.tiny_models import VARIANTS, write_tiny_model


def main() -> None:
    results: dict[str, object] = {"transformers": transformers.__version__}
    with tempfile.TemporaryDirectory() as scratch:
        for variant in VARIANTS:
            results[variant] = transformers_results(write_tiny_model(Path(scratch) / variant, variant))
    lines = (f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Wrote {RECORDED}")


if __name__ == "__main__":
    main()
