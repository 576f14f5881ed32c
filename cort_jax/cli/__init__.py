"""The `cort` command."""
