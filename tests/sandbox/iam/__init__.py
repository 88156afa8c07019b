"""Puts the emulators behind TLS, tokens and permissions, and mocks the servers that hand out tokens."""

from tests.sandbox.iam.cloud import SignedInCloud

__all__ = ["SignedInCloud"]
