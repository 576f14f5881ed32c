"""QUBRIC (arXiv 2606.03968): from open-ended queries to learnable query–rubric pairs."""
