"""Runs the sources of the targets-config. A kind is one adapter, listed in `runner.py`."""
