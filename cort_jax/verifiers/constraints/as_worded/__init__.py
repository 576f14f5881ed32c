"""The checks whose published rule differs from what their wording asks, each as a reader would apply it.

A check that is not here has one rule under both readings. Texts are never blank, and no pattern rescans its
input.
"""

from cort_jax.verifiers.constraints.as_worded import counts, keywords, layout, marks, rlvr, style, tasks

__all__ = ["counts", "keywords", "layout", "marks", "rlvr", "style", "tasks"]
