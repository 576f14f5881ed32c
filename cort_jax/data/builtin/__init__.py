"""Generated tasks. `builtin:NAME` calls `generate(Options(...))` in the module of that name."""
