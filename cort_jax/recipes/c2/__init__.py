"""C2 (arXiv 2604.13618): a rubric generator and a critical verifier from binary preferences."""
