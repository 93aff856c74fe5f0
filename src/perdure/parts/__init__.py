"""Behaviours that methods share: the replay memory, penalties, the Fisher information and distillation."""
