"""Benchmarks: a data set, its cut into tasks, and the settings that go with it."""
