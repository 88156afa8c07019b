"""Which Pilothouse this is."""

from importlib import metadata


def version() -> str:
    """Empty in a checkout, where the package is not installed."""
    return next((each.version for each in metadata.distributions(name="pilothouse")), "")


def version_line() -> str:
    return f"pilothouse {version() or '(from a checkout)'}"
