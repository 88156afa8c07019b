"""Which events a filter passes: the dialects of `spec.filters`, and CloudEvents SQL."""
