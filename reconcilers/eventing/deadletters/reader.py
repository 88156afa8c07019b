"""Lists, replays and purges the messages of one queue, for `pilothouse events` and for the dashboard alike.

A replay or a purge first reads which letters the selection matches, and then takes out exactly those, by their keys.
"""

import contextlib
import enum
import hashlib
import heapq
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from urllib.parse import urlencode

import msgspec

from reconcilers.api import ApiError
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.deadletters import letters
from reconcilers.eventing.deadletters.letters import DeadLetter, Listing, Result, Selection, counted
from reconcilers.eventing.queues.admin import PubSubAdmin
from reconcilers.eventing.queues.browser import Limits, Message, QueueBrowser, moved, published
from reconcilers.eventing.queues.notes import Outgoing

_MAX_CONTENT_BYTES = 16 << 20


class Disposal(enum.StrEnum):
    REPLAY = "replay"
    PURGE = "purge"

    @property
    def done(self) -> str:
        return f"{self.removesuffix('e')}ed"


class Refused(Exception):
    """Nothing was replayed or purged. `status` is the HTTP status that fits."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class LetterReader:
    """For one call. An `owner` of None takes everyone's letters. A failure to read raises PubSubError."""

    def __init__(
        self, admin: PubSubAdmin, queue: str, owner: str | None, selection: Selection, limits: Limits
    ) -> None:
        self.browser = QueueBrowser(admin, queue, limits)
        self._owner = owner
        self._selection = selection
        # The owner of each selected letter, by its key; and the key of each of their messages, by its ID.
        self._selected: dict[str, str] = {}
        self._keys: dict[str, str] = {}

    async def list(self, limit: int, *, after: str = "", content: bool = False) -> Listing:
        """The newest `limit` letters, from the position `after` on."""
        newest: list[tuple[str, DeadLetter]] = []
        size = later = 0

        def note(message: Message) -> None:
            nonlocal size, later
            position = f"{published(message):017.6f}-{message.message_id}"
            if after and position >= after:
                return
            later += 1
            if len(newest) < limit or (newest and position > newest[0][0]):
                heapq.heappush(newest, (position, letter := letters.describe(message, content)))
                size += letter.size * content
            while len(newest) > limit or size > _MAX_CONTENT_BYTES:
                size -= heapq.heappop(newest)[1].size * content

        read, doubt = await self._select(note)
        page = tuple(letter for _, letter in sorted(newest, reverse=True))
        following = newest[0][0] if 0 < len(newest) < later else ""
        return Listing(page, len(self._selected), not doubt, doubt, read, self._digest(), following)

    async def purge(self, digest: str = "") -> Result:
        """With the `digest` of a listing, it raises Refused unless the selection still matches the same letters."""
        doubt = await self._select_again(digest)
        return await self._remove(set(self._selected), doubt)

    async def replay(
        self, topic_for: Callable[[str], str], digest: str = "", *, as_is: bool = False
    ) -> Result:
        """`topic_for` gives the topic for a letter's owner, or an empty string to leave the letter alone."""
        doubt = await self._select_again(digest)
        topics = {owner: topic_for(owner) for owner in set(self._selected.values())}
        keys = {key for key, owner in self._selected.items() if topics[owner]}
        if left := len(self._selected) - len(keys):
            doubt = (
                doubt
                or f"{counted(left)} stayed, because their Trigger, subscriber or source is gone or has no queue"
            )

        def again(message: Message) -> Outgoing:
            topic = topics[self._selected[self._keys[message.message_id]]]
            if as_is:
                return moved(message, topic)
            return Outgoing(topic, message.data, letters.as_replayed(message, time.time()))

        return await self._remove(keys, doubt, lambda batch: self.browser.publish(map(again, batch)))

    async def _select(self, note: Callable[[Message], None]) -> tuple[str, str]:
        """Returns the time as of which the selection holds, and why it may not be whole."""
        selection = self._selection
        given = letters.parse_time(selection.before) if selection.before else 0

        def visit(message: Message, as_of: float) -> None:
            owner, key = letters.identify(message)
            if self._owner in (None, owner) and letters.selects(
                selection, message, key, given or round(as_of, 6)
            ):
                self._keys[message.message_id] = key
                if key not in self._selected:
                    self._selected[key] = owner
                    note(message)

        as_of, doubt = await self.browser.read(visit)
        read = datetime.fromtimestamp(min(given or as_of, as_of), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return read, "" if selection.key and self._selected else doubt

    async def _select_again(self, digest: str) -> str:
        _, doubt = await self._select(lambda _: None)
        if digest and digest != self._digest():
            why = doubt or f"the selection now matches {counted(len(self._selected))}, and not the same ones"
            raise Refused(409, f"nothing was done, because {why}; read the list again")
        return "" if digest else doubt

    def _digest(self) -> str:
        return hashlib.sha256(" ".join(sorted(self._selected)).encode()).hexdigest()[:24]

    async def _remove(
        self, keys: set[str], doubt: str, first: Callable[[Sequence[Message]], Awaitable[None]] | None = None
    ) -> Result:
        """A letter is taken out only after `first` has succeeded for it."""
        browser, handled = self.browser, set[str]()
        wanted = {id for id, key in self._keys.items() if key in keys}

        async def choose(batch: Sequence[Message]) -> Sequence[Message]:
            chosen = [each for each in batch if each.message_id in wanted]
            new = {key: each for each in chosen if (key := self._keys[each.message_id]) not in handled}
            if first and new:
                await first(list(new.values()))
            handled.update(new)
            return chosen

        async def done() -> bool:
            return len(browser.removed) == len(wanted)

        try:
            if wanted:
                await browser.take(choose, done)
            why = "the work was ended early" if browser.ended else "someone else may have taken them"
            fate = f"were not reached: {why}"
        except PubSubError as error:
            fate = f"are still there: {error}"
        if left := len({self._keys[id] for id in wanted - browser.removed}):
            doubt = f"{left:,} of {len(keys):,} {fate}"
        return Result(len(keys) - left, not doubt, doubt)


async def dispose(
    action: Disposal,
    user: str,
    selection: Selection,
    record: Callable[[str, str], Awaitable[None]],
    act: Callable[[], Awaitable[Result]],
    what: str = "dead letter",
) -> Result:
    """Runs `act` between two Events, which `record` stores from a reason and a message."""
    await record_first(
        record, f"{action.title()}Requested", f"{user} asked to {action} {what}s", action.done, selection
    )
    result = await act()
    with contextlib.suppress(ApiError):
        reason = f"{what.title().replace(' ', '')}s{action.done.title()}"
        await record(reason, f"{user} {action.done} {counted(result.count, what)}{_in_words(selection)}")
    return result


async def record_first(
    record: Callable[[str, str], Awaitable[None]],
    reason: str,
    message: str,
    done: str,
    selection: Selection | None = None,
) -> None:
    """Before the deed, so that none goes unseen if this process dies meanwhile. Raises Refused."""
    try:
        await record(reason, message + _in_words(selection or Selection()))
    except ApiError as error:
        status = error.status if error.status in (401, 403) else 503
        raise Refused(status, f"nothing was {done}, because no Event could be left: {error}") from None


def _in_words(selection: Selection) -> str:
    given = {
        name: value for name, value in msgspec.to_builtins(selection).items() if value and name != "before"
    }
    return f" ({urlencode(given, safe=':/')})" if given else ""
