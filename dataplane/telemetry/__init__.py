"""Counters, and the reports, metrics, logs and traces that show them."""
