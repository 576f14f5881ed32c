"""Rows: reading, writing, rendering and generating them."""
