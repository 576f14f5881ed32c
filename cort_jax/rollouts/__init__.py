"""From a row to its responses: plain ones, turns with tools or an environment, and an agent's calls."""
