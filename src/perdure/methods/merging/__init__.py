"""Continual model merging."""

from perdure.core.method import Method

METHODS: dict[str, type[Method]] = {}
