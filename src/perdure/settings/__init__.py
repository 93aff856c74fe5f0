"""Frozen, validated settings, and the recipes that hold them."""
