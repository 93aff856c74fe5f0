"""Bayesian continual learning and generative replay."""
