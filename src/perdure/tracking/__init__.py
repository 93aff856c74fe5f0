"""Figures for TensorBoard and MLflow."""
