"""Versions that no batch made: several stored models joined into one, and a model given classes by name alone."""
