"""Keeping, reading and replaying the events that were given up."""
