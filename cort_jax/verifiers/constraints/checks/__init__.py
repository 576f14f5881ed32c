"""The built-in checks: IFEval's in one module, and IFBench's and IFEvalG's by topic.

Each follows the published checker, oddities included, so that figures can be compared with published ones.
`as_worded` has the rules that training uses in their place.
Texts are never blank. They come from a policy that may repeat one character without end, so no pattern
here rescans its input.
"""

from cort_jax.verifiers.constraints.checks import (
    copying,
    counts,
    ifeval,
    keywords,
    layout,
    punctuation,
    sentences,
    tasks,
    words,
)

__all__ = ["copying", "counts", "ifeval", "keywords", "layout", "punctuation", "sentences", "tasks", "words"]
