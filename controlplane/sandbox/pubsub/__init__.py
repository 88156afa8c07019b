"""A Pub/Sub emulator that refuses what the real service refuses."""

from controlplane.sandbox.pubsub.service import PubSubEmulator
from controlplane.sandbox.pubsub.unkindness import KIND, Unkindness

__all__ = ["KIND", "PubSubEmulator", "Unkindness"]
