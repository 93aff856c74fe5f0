"""Gradient projection, and the merges that were published with it."""
