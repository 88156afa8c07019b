"""Counts the work of matching one event against one Trigger, so that no filter can hold up a shared process."""

# A step is about 0.1 µs. Work is counted and not timed, so that every replica and the event tester agree.
MOST_STEPS = 200_000


class OverBudget(Exception):
    def __init__(self) -> None:
        super().__init__(
            f"its filters take over {MOST_STEPS:,} steps for this event; "
            "use fewer LIKE patterns and string functions on long attributes"
        )


class Meter:
    __slots__ = ("steps",)

    def __init__(self) -> None:
        self.steps = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MOST_STEPS:
            raise OverBudget
