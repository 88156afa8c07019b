"""The Admin API: its client, the order that it needs, and how a spec maps to its messages."""
