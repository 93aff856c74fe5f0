"""The sections of everything.py. Each has a `measure(bench)`, and its docstring is its heading."""
