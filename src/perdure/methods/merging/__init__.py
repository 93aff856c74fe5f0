"""Continual model merging."""
