"""Experiments: the engine's step in a loop over a benchmark's tasks, and grids of such runs."""
