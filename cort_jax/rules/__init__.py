"""House rules in plain English to criteria. It needs no model."""
