"""Tools and environments: running a user's functions for a model, and the exchange that results."""
