"""The largest difference from `transformers` in a published model's log-probabilities, in float32.

Run it from the repository's root, with the `peers` extra: python -m benchmarks.real_weights NAME
"""

import argparse
import multiprocessing

from cort_jax.models.hub import open_model
from tests.models.comparison import engine_results, largest_difference, transformers_results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--no-decoding", action="store_true", help="which needs a second copy of the weights")
    options = parser.parse_args()
    name, decoding = options.name, not options.no_decoding
    tokenizer = open_model(name).tokenizer
    messages = [{"role": "user", "content": "Describe a lighthouse to someone who has never seen the sea."}]
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    prompt, response = (
        tokenizer.encode(each, add_special_tokens=False)[-40:]
        for each in (text, "A tall tower whose lamp warns ships.")
    )
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # so that only one copy is in memory at a time
        expected = pool.apply(transformers_results, (name, prompt, response, decoding))
    print(f"{name}: {largest_difference(engine_results(name, prompt, response, decoding), expected):.1e}")


if __name__ == "__main__":
    main()
