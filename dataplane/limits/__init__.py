"""Budgets and fair turns, and the numbers that tune the data plane."""
