"""`python -m cort_jax` is the `cort` command."""

from cort_jax.cli.app import main

if __name__ == "__main__":
    main()
