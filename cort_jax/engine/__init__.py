"""Jitted sampling, scoring and updates over groups, and their placement on devices."""
