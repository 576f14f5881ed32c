"""Each reward kind turns groups of responses into rewards."""
