"""The `cort` command, which is also `python -m cort_jax`."""

from cort_jax.engine.startup import restart_with_huge_pages


def main() -> None:
    restart_with_huge_pages()  # before the imports, which would be repeated
    from cort_jax.cli import app

    app.main()


if __name__ == "__main__":
    main()
