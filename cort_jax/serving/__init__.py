"""The OpenAI protocol on a generator, for `cort serve` and for agents in training."""
