"""QUBRIC and C2: stages that write data files, and then call the trainer."""
