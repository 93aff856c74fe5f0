"""Versions that no batch made: stored models joined into one, classes given by name, and classes merged or dropped."""
