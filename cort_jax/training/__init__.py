"""The config, the loop, evaluation, checkpoints and logs."""
