"""A model's versions on disk. Nothing here imports torch."""
