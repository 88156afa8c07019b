"""A Pub/Sub emulator that refuses what the real service refuses."""

from controlplane.sandbox.pubsub.service import PubSubEmulator

__all__ = ["PubSubEmulator"]
