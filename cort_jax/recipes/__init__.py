"""What belongs to one paper or benchmark: the QUBRIC and C2 pipelines, public sets and their metrics."""
