"""What Pub/Sub does not promise, as chances. Under one seed, a subscription's nth choice is always the same."""

import random
from dataclasses import dataclass
from functools import cache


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
    """Each chance is named by its field in `Unkindness`, and has a sequence of its own."""

    def __init__(self, unkindness: Unkindness, subscription: str) -> None:
        self._chances = unkindness
        # By the kind of queue alone. Names differ from run to run, and a test that passes once must pass again.
        kind = subscription.rpartition("/")[2].partition("_")[0]
        self._sequence = cache(lambda chance: random.Random(f"{unkindness.seed} {kind} {chance}"))

    def roll(self, chance: str) -> bool:
        odds: float = getattr(self._chances, chance)
        return odds > 0 and self._sequence(chance).random() < odds

    def lateness(self, chance: str) -> float:
        """0 if it is on time."""
        return self._sequence(chance).uniform(0.1, 1) * self._chances.late_seconds if self.roll(chance) else 0
