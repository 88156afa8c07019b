"""The Helm chart, which holds the same objects."""
