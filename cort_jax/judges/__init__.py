"""Asking a language model, in process or over an OpenAI-compatible API, and judging with it."""
