"""How the dashboard reaches dead letters: `POST /detail/shared/dead-letters`, with a `Call` as its query.

The manager serves it, because a reader makes a subscription of its own, which the data plane may not. The route takes
the replica's detail token and checks no user's rights: the caller does that.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Literal
from weakref import WeakValueDictionary

import msgspec

from reconcilers.api import ApiError, Environment, Telemetry
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.deadletters.census import dead_letter_census
from reconcilers.eventing.deadletters.letters import Listing, Result, Selection
from reconcilers.eventing.deadletters.reader import LetterReader, Refused
from reconcilers.eventing.queues.browser import Limits
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.routing import routing
from reconcilers.eventing.targets.model import CHANNEL, BrokerEntry, Queue, Target, source_key
from reconcilers.eventing.types import inlet_key

DEAD_LETTERS = "dead-letters"
LIMITS = Limits(seconds=50, messages=200_000, patience=30)
WAIT_SECONDS = 20
# Calls at once. Each may hold a batch of 10 MB and an answer of 16 MiB.
_MAX_CALLS, _MAX_CALLS_A_NAMESPACE = 4, 3


class Call(Selection, frozen=True, kw_only=True):
    action: Literal["list", "show", "replay", "purge"]
    namespace: str
    # From `inlet_name`. Empty for a source's letters.
    broker: str = ""
    # As `letter_owner` gives it. None takes all the inlet's letters.
    owner: str | None = None
    limit: int = 100
    after: str = ""
    digest: str = ""


@contextmanager
def refusing() -> Iterator[None]:
    """Turns what went wrong into the route's answer."""
    try:
        yield
    except ValueError as error:
        raise ApiError(400, f"the request is not valid: {error}") from None
    except Refused as refusal:
        raise ApiError(refusal.status, str(refusal)) from None
    except PubSubError as error:
        raise ApiError(503, str(error)) from None


class Service:
    def __init__(self, env: Environment) -> None:
        self._provision = env.use(provisioner)
        self._config = env.use(routing).writer
        self._census = env.use(dead_letter_census)
        self._turns = asyncio.Semaphore(_MAX_CALLS)
        self._by_namespace: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def answer(self, query: Mapping[str, str], _: bytes) -> Listing | Result:
        with refusing():
            call = msgspec.convert(dict(query), Call, strict=False)
            async with self.turn(call.namespace):
                return await self._act(call)

    @asynccontextmanager
    async def turn(self, namespace: str) -> AsyncIterator[None]:
        own = self._by_namespace.setdefault(namespace, asyncio.Semaphore(_MAX_CALLS_A_NAMESPACE))
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    for turns in (own, self._turns):
                        await stack.enter_async_context(turns)
            except TimeoutError:
                raise Refused(429, "too many others are reading queues: try again shortly") from None
            yield

    async def _act(self, call: Call) -> Listing | Result:
        queue = self._queues(call, call.owner or "")[0]
        if not queue.ready:
            raise Refused(409, "no dead letters are kept for it")
        reader = LetterReader(self._provision.admin, queue.subscription, call.owner, call, LIMITS)
        if call.action in ("list", "show"):
            return await reader.list(call.limit, after=call.after, content=call.action == "show")
        refilled = set()

        def topic_for(owner: str) -> str:
            # A deleted Trigger's route lasts a while, but nothing reads its queue.
            target = self._queues(call, owner)[1]
            refilled.add(target.topic)
            return target.topic if target.ready and self._provision.is_used(target.topic) else ""

        if call.action == "replay" and call.owner is not None and not topic_for(call.owner):
            raise Refused(409, "it has no queue to replay into")
        try:
            return await (
                reader.purge(call.digest) if call.action == "purge" else reader.replay(topic_for, call.digest)
            )
        finally:
            self._census.recount(queue.subscription)
            for topic in refilled:
                self._provision.refill(topic)

    def _queues(self, call: Call, owner: str) -> tuple[Queue, Queue]:
        """Where the owner's letters are kept, and where a replay puts them."""
        if not call.broker:
            kind, _, name = owner.partition("/")
            source = self._config.source(source_key(kind, call.namespace, name))
            return (source.dead_letter_queue, source.sink.retry_queue) if source else (Queue(), Queue())
        key = inlet_key(call.namespace, call.broker)
        if (broker := self._config.header(key)) is None:
            return Queue(), Queue()
        if not owner:
            return broker.dead_letter_queue, broker.decouple_queue
        target = self._config.target(key, owner) or self._subscriber(broker, owner)
        return broker.dead_letter_queue, target.retry_queue if target else Queue()

    def _subscriber(self, inlet: BrokerEntry, name: str) -> Target | None:
        """Its letters go by its name, so that they outlive its uid."""
        uids = self._config.target_names(inlet.key) if inlet.type == CHANNEL else ()
        named = (
            each
            for uid in uids
            if (each := self._config.target(inlet.key, uid)) and each.display_name == name
        )
        return next((each for each in named if self._provision.is_used(each.retry_queue.topic)), None)


@asynccontextmanager
async def dead_letter_service(env: Environment) -> AsyncIterator[Service]:
    service = Service(env)
    with env.expose(Telemetry(name=DEAD_LETTERS, answer=service.answer)):
        yield service
