"""A version as files that need no model folder."""
