"""What Pub/Sub does not promise, as chances. Under one seed, a subscription's nth choice is always the same."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Unkindness:
    """Each field but `seed` and `late_seconds` is a chance from 0 to 1."""

    seed: int = 0
    # A message comes again while it is held, after it was acknowledged, or as soon as its stream has closed.
    again_while_held: float = 0.02
    again_after_ack: float = 0.02
    again_at_close: float = 0.5
    # An Acknowledge call is refused with UNAVAILABLE.
    ack_refused: float = 0.02
    # A new stream stays silent at first.
    late_stream: float = 0.1
    # A message that was published, or was given back, arrives late, behind later ones.
    late_message: float = 0.02
    # The longest of these waits.
    late_seconds: float = 3.0
    # A message overtakes all that wait.
    reordered: float = 0.2


KIND = Unkindness(0, 0, 0, 0, 0, 0, 0, 0, 0)


class Dice:
    def __init__(self, unkindness: Unkindness, subscription: str) -> None:
        self.chances = unkindness
        # Without the uid, which differs from run to run.
        self._random = random.Random(f"{unkindness.seed} {subscription.rsplit('_', 1)[0]}")

    def roll(self, chance: float) -> bool:
        return chance > 0 and self._random.random() < chance

    def lateness(self, chance: float) -> float:
        """0 if it is on time."""
        return self._random.uniform(0.1, 1) * self.chances.late_seconds if self.roll(chance) else 0
