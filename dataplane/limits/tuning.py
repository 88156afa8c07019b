"""Every number that tunes a replica. Those that are a `Limit` make the table in docs/limits.md.

What Pub/Sub or the delivery contract fixes is not here, but beside the code that keeps to it.
"""

from collections.abc import Mapping
from typing import Annotated, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from reconcilers.kube.errors import ConfigurationError

KIB, MIB = 1 << 10, 1 << 20
MINUTE, HOUR, DAY = 60, 3600, 86400


class Limit(NamedTuple):
    what: str
    past_it: str


class Turns(Struct, frozen=True):
    """Sharing the event loop. Costs are rough microseconds of CPU."""

    round: int = 500
    # Short rounds cost about a fifth more CPU, so an inlet that has been alone for a while gets long ones.
    round_alone: int = 8000
    alone_after_seconds: float = 2
    request_cost: int = 70
    message_cost: int = 40
    delivery_cost: int = 60
    retry_cost: int = 150
    stream_cost: int = 1000


class Ingress(Struct, frozen=True):
    body_seconds: Annotated[float, Limit("The time for a request's body", "408")] = 30
    # How long a request for an unknown inlet waits for a newer config.
    confirm_seconds: float = 15
    # A larger structured event takes milliseconds to parse, so it waits for its namespace's turn.
    heavy_bytes: int = 256 * KIB


class Identity(Struct, frozen=True):
    # A watch that has died in silence is noticed after about this long.
    watch_seconds: int = 20
    # Reading a page holds up events, and the allocator keeps the memory that the largest one took.
    page_size: int = 100
    # How soon a namespace's policies are read again once they fit.
    reread_seconds: float = 10
    new_pod_seconds: Annotated[float, Limit("The wait for a new pod's address to be reported", "401")] = 3
    # How long a token's review stands, how long its holder waits for the next, and the pause after a bad one.
    token_seconds: float = 60
    patience_seconds: float = 1
    retry_seconds: float = 10
    max_tokens: int = 20_000
    # Each takes a connection to the API server, of about 64 KiB.
    reviews_at_once: int = 8
    max_new_tokens: Annotated[
        int, Limit("Tokens from one address that are bad, or wait for a review", "429")
    ] = 32
    # Of the addresses and tokens that are known not to be anyone's.
    max_strangers: int = 4096
    refused_senders: Annotated[int, Limit("Refused senders that a Broker lists", "The oldest go")] = 20
    compiled_bytes: int = 16 * MIB
    # Of `cesql.Meter`. Filters that take more wait for their namespace's turn.
    steps_at_once: int = 5000

    @property
    def watch_range(self) -> tuple[int, int]:
        return int(self.watch_seconds), int(self.watch_seconds * 1.5)


class Filters(Struct, frozen=True):
    # Of `cesql.Meter`. About half a millisecond.
    steps_a_turn: int = 5000
    steps_a_target: int = 10
    compiled_a_turn: int = 8
    compiled_bytes: Annotated[int, Limit("Compiled filters, shared", "They are compiled for each event")] = (
        128 * MIB
    )
    # What a compiled filter is taken to need.
    bytes_a_filter: int = 1024
    bytes_a_character: int = 32


class Freshness(Struct, frozen=True):
    """Reading the targets-config's version."""

    read_seconds: float = 2
    pause_seconds: float = 0.1
    pause_after_failure_seconds: float = 0.25
    # Finds new inlets even when the watch is stalled and no event asks.
    idle_seconds: float = 5
    # One failure may be one bad connection. After this many in a row, events stop waiting for the answer.
    failures_of_an_outage: int = 5


class Fanout(Struct, frozen=True):
    window_messages: int = 1000
    window_bytes: int = 16 * MIB
    max_held: Annotated[int, Limit("Events of one Broker in memory", "The Broker's queue waits")] = 5000
    max_deliveries: Annotated[
        int, Limit("First attempts, under way or waiting, shared", "The Broker's queue waits")
    ] = 30_000
    # An event may match thousands of targets. So that they do not each open a connection at once, an inlet has only
    # this many deliveries under way that started within one period.
    max_starting: int = 256
    starting_period_seconds: float = 0.1
    # After a Broker is restored, its old events are offered this long to each Trigger that appears.
    inherited_seconds: float = 30
    # An old event that no Trigger has taken by then becomes a dead letter.
    unclaimed_seconds: float = 10 * MINUTE
    # An event that stays queued comes back after this many times its age, and no sooner than `min_put_off_seconds`.
    put_off_factor: float = 2
    min_put_off_seconds: int = 2


class Delivery(Struct, frozen=True):
    max_in_flight: Annotated[
        int, Limit("Deliveries in flight to one target, by default", "Its other events wait in its queue")
    ] = 100
    in_flight_bytes: Annotated[int, Limit("The size of those deliveries", "The same")] = 16 * MIB
    max_connections: Annotated[
        int,
        Limit(
            "Deliveries in flight to all targets, shared", "Each target of the namespace gets one at a time"
        ),
    ] = 6000
    # A first attempt that waits holds back its whole inlet, so it is parked rather than wait longer.
    first_wait_seconds: float = 1
    stuck_seconds: Annotated[
        float,
        Limit(
            "A delivery, while its buffer is full", "It is cut off once, and queued at no cost in attempts"
        ),
    ] = 2
    # After that, the target gets all its events through its queue for this long.
    sideline_seconds: float = MINUTE
    # How long deliveries get to finish once their target is deleted.
    grace_seconds: float = 5
    # The wait after an attempt that failed through our own fault.
    postpone_seconds: int = 5
    # Between tries to write to a retry queue.
    max_requeue_pause_seconds: float = 5
    # Timers are late by a few milliseconds, and at a high rate the slots that passed meanwhile must not be lost.
    rate_catch_up_seconds: float = 0.02
    rate_recheck_seconds: float = 0.25
    deadline_tick_seconds: float = 0.05
    # About 10 MB. A loop is forgotten only if this many other events get a reply between two of its own.
    max_chains: int = 50_000


class Tokens(Struct, frozen=True):
    """Those that deliveries carry."""

    max_tokens: int = 10_000
    at_once: int = 4
    # How long a delivery waits for its token, and how long after a failure the next is asked for.
    wait_seconds: float = 5
    again_seconds: float = 2
    # A token is not sent in its last seconds.
    margin_seconds: float = MINUTE
    # A 401 to a token that is this new is the subscriber's answer.
    fresh_seconds: float = 10


class Retry(Struct, frozen=True):
    max_streams: Annotated[int, Limit("Retry queues being read, shared", "Queues take turns of 5 s")] = 200
    max_held: Annotated[int, Limit("Retries of one target in memory", "They wait in its queue")] = 2000
    min_window_messages: int = 20
    max_window_messages: int = 1000
    window_bytes: int = 4 * MIB
    # A shorter wait is spent in memory, which is exact. A longer one is left to the queue.
    hold_seconds: float = 10
    sweep_streams: int = 32
    # How long a stream gets to show that its queue is empty.
    look_seconds: float = 3
    # Long enough to see the messages of a replica that has just died.
    linger_seconds: float = 30
    # While other queues wait: how long a busy queue keeps its stream, and how long one that has given what it owed.
    turn_seconds: float = 5
    drained_seconds: float = 0.15
    tick_seconds: float = 0.5
    busy_tick_seconds: float = 0.05
    # A new stream's first answer arrives before we can refuse it, so streams are opened only as fast as memory allows.
    opening_bytes: int = 64 * MIB
    min_opening_bytes: int = 256 * KIB
    unknown_opening_bytes: int = 4 * MIB
    # A stream that has been open this long was not refused.
    refused_within_seconds: float = 2
    # An event that its filters still cannot judge by then becomes a dead letter.
    unmatched_seconds: float = 6 * DAY
    # Events whose last attempt is remembered, so that a repeated message starts no second series. About 10 MB.
    remembered_events: int = 50_000


class Order(Struct, frozen=True):
    """Targets whose events are delivered in order."""

    window_messages: int = 1000
    window_bytes: int = 8 * MIB
    max_held: Annotated[int, Limit("Ordered events of one target in memory", "They wait in its queue")] = (
        50_000
    )
    max_age_seconds: Annotated[float, Limit("The wait of an ordered event", "It becomes a dead letter")] = (
        28 * DAY
    )
    # A key whose first event has been failing this long is reported. A report names only the oldest.
    stuck_seconds: float = 10
    max_named: int = 5
    tick_seconds: float = 0.5


class Renewal(Struct, frozen=True):
    """Pub/Sub forgets a message some time after it was published, so an event that waits is published again."""

    after_seconds: float = 3 * DAY
    # When a queue that is held back is first searched for old events, and then how often.
    first_seconds: float = 10 * MINUTE
    every_seconds: float = 12 * HOUR
    check_seconds: float = 5
    queues_at_once: int = 8
    # A search ends after this much silence.
    quiet_seconds: float = 30
    # Younger messages are held, without their content, until the search ends. The others are put off.
    max_held: int = 10_000
    memory_bytes: int = 32 * MIB


class Sources(Struct, frozen=True):
    window_messages: int = 200
    window_bytes: int = 8 * MIB
    max_held: int = 1000
    # The wait before an event is offered again that neither its sink nor its queue took.
    offer_again_seconds: int = 5
    too_large_seconds: int = MINUTE
    max_owed_ticks: Annotated[
        int,
        Limit(
            "Ticks that one source owes after an outage", "Those over an hour old are dropped and reported"
        ),
    ] = 1000
    old_tick_seconds: float = HOUR
    # A tick that is this late is a fault. It is also paced, so that the end of an outage brings no storm.
    late_seconds: float = 5
    late_ticks_a_source: float = 5
    late_ticks_a_namespace: Annotated[
        float, Limit("Late ticks a second in one namespace", "Each source sends at twice its schedule's rate")
    ] = 100
    # The system's clock may be set while we sleep.
    max_sleep_seconds: float = 30
    lease_seconds: int = 6
    renew_seconds: float = 2
    standby_seconds: float = 1
    call_seconds: float = 3
    # Sources that are behind, in the Lease's record. An object's annotations hold 256 KiB.
    max_behind: int = 3000


class Poison(Struct, frozen=True):
    """Events that break the replicas that handle them."""

    # A smaller message cannot exhaust a replica's memory.
    large_bytes: int = 1 * MIB
    deaths: Annotated[
        int, Limit("Further replicas that die of a large event that killed one", "It becomes a dead letter")
    ] = 2
    # A message stays named this long, which is ample for it to do its harm.
    named_seconds: float = 10
    max_named: int = 200
    # A replica whose Lease is this old is dead.
    silent_seconds: float = 10
    again_seconds: int = MINUTE


class PubSub(Struct, frozen=True):
    calls_a_topic: int = 4
    # A call costs as much CPU as several events do. So while a topic is busy and more keeps coming, a batch waits.
    gather_step_seconds: float = 0.003
    gather_steps: int = 6
    gathered_enough: int = 100
    # One event that fails for hundreds of targets would be a call for each. Such a namespace's retries gather longer.
    crowd_of_topics: int = 50
    calls_a_second_of_a_crowd: int = 300
    max_crowd_seconds: float = 2
    publish_seconds: float = MINUTE
    # The pauses between them add up to about 5 s.
    publish_tries: int = 8
    # A request is a copy of its messages. Inlets have a budget apart, so that senders do not wait behind retries.
    inlet_request_bytes: Annotated[int, Limit("Requests to Pub/Sub with new events, shared", "They wait")] = (
        32 * MIB
    )
    request_bytes: Annotated[int, Limit("Those with retries and dead letters, shared", "They wait")] = (
        48 * MIB
    )
    # A batch has room for this much, or for one larger message. So at most 40 calls are out, of the 100 that Google
    # allows on a connection.
    batch_bytes: int = 2 * MIB
    # A request has one ordering key, so there are many small ones. That raises the 40 to 64.
    keyed_batch_bytes: int = 1 * MIB

    first_flush_seconds: float = 0.002
    flush_seconds: float = 0.05
    # Acknowledgements that hold nothing up wait longer while many subscriptions are busy.
    flushes_a_second: int = 40
    max_flush_seconds: float = 3
    unsent_part_of_window: float = 0.125
    # Longer than a quick delivery takes, with its check of the config.
    receipt_seconds: float = 0.2
    ack_seconds: float = 20
    ack_tries: int = 7
    deadline_tries: int = 3
    # A held message counts as this much more, for the decoded event and its task. One without content, as this much.
    overhead_bytes: int = 8 * KIB
    bare_bytes: int = 512

    # The service answers each ping. A stream that has said nothing for longer than that is opened again.
    ping_seconds: float = 15
    tend_seconds: float = 0.5
    closing_seconds: float = 2
    # A message that has been held this long is taken to clog its stream.
    clog_seconds: float = 1.5
    # How long memory is kept for a message that found no room.
    reserve_seconds: float = 5
    # A stream that lasted this long had worked. So many in a row that did not are reported.
    worked_seconds: float = 5
    failures_to_report: int = 3


class Reports(Struct, frozen=True):
    seconds: float = 2
    # Health is judged over this time, and a condition turns at most once in it.
    window_seconds: float = MINUTE
    # A subscriber hangs if it has answered nothing for this long, and for twice its usual time.
    hanging_seconds: float = 30
    smoothing_seconds: float = 6
    # A report must stay under 200 KiB.
    target_bytes: int = 95_000
    inlet_bytes: int = 25_000
    observation_bytes: int = 70_000
    max_targets: int = 170
    max_inlets: int = 100
    # Log lines about single events, at once and then a second. Each kind of line is counted apart.
    object_lines: int = 20
    object_lines_a_second: Annotated[
        float, Limit("Log lines a second about the events of one object", "They are left out and counted")
    ] = 1
    namespace_lines: int = 200
    namespace_lines_a_second: Annotated[float, Limit("Those of one namespace", "The same")] = 20


class Tuning(Struct, frozen=True):
    turns: Turns = Turns()
    ingress: Ingress = Ingress()
    identity: Identity = Identity()
    filters: Filters = Filters()
    freshness: Freshness = Freshness()
    fanout: Fanout = Fanout()
    delivery: Delivery = Delivery()
    tokens: Tokens = Tokens()
    retry: Retry = Retry()
    order: Order = Order()
    renewal: Renewal = Renewal()
    sources: Sources = Sources()
    poison: Poison = Poison()
    pubsub: PubSub = PubSub()
    reports: Reports = Reports()
    # After the drain, for parking what was interrupted and for the last acknowledgements.
    last_seconds: float = 8

    def changed(self, numbers: Mapping[str, float]) -> Self:
        """With these numbers, each named as `group.field`."""
        for path, number in numbers.items():
            name, _, field = path.partition(".")
            group = getattr(self, name, None)
            if not isinstance(group, Struct) or field not in group.__struct_fields__:
                raise ConfigurationError(f"{path!r} tunes nothing; write GROUP.FIELD as in {__name__}")
            self = replace(self, **{name: replace(group, **{field: number})})
        return self
