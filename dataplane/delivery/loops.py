"""Ends loops of replies. The hop count bounds a chain's length, and this bounds how far it may branch."""

from collections import OrderedDict

from dataplane.cloudevents.event import Event

# About 10 MB. A loop is forgotten only if this many other events get a reply between two of its own.
_MOST_ORIGINS = 50_000


class ReplyBudget:
    """Counts the replies that descend from each event."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._counts: OrderedDict[tuple[str, str], int] = OrderedDict()

    def spend(self, namespace: str, cause: Event) -> str:
        """Counts one more event that follows from `cause`. Returns why there may be no more, or an empty string."""
        if cause.hops <= 1:
            return "its chain of replies has run out of hops"
        key = namespace, cause.origin
        spent = self._counts.pop(key, 0)
        self._counts[key] = spent + 1
        if len(self._counts) > _MOST_ORIGINS:
            self._counts.popitem(last=False)
        if 0 < self._most <= spent:
            return f"one event has led to {self._most:,} replies"
        return ""

    def refund(self, namespace: str, cause: Event) -> None:
        """The event was not published after all."""
        if (key := (namespace, cause.origin)) in self._counts:
            self._counts[key] -= 1
