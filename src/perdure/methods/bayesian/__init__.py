"""Bayesian continual learning and generative replay."""

from perdure.core.method import Method

METHODS: dict[str, type[Method]] = {}
