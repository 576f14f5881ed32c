"""Arrays in, arrays out: pure, jittable primitives."""
