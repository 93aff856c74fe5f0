"""Closed-form heads on a backbone that is partly trained."""
