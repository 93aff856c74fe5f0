"""Heads that are solved in closed form on a frozen backbone."""
