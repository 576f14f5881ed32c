"""`cort audit`: scores cheats beside real responses, to find a reward's holes before training does."""
