"""Examples of environments and agents."""
