import msgspec
import pytest

from dataplane.limits.tuning import Tuning
from dataplane.routing.routes import Routes
from dataplane.telemetry.reports import Reporter
from dataplane.telemetry.stats import Stats
from reconcilers.eventing.reports.observations import Fault, Observation, verdict
from reconcilers.eventing.reports.traffic import TargetCounts, TargetTraffic, Traffic, total
from reconcilers.eventing.targets.model import BrokerEntry, Target, TargetsConfig

REFUSED, STUCK = Fault("SubscriberFailing", "HTTP 503"), Fault("CannotPull", "PERMISSION_DENIED")


def reporting(brokers):
    routes = Routes(Stats(60))
    routes.update(TargetsConfig(brokers))
    return list(routes), Reporter(routes.stats, Tuning().reports)


def test_a_report_fits_in_a_lease_and_keeps_the_failing():
    namespace, long = "n" * 63, "x" * 249
    names = [f"{long}{number:04}" for number in range(300)]
    routes, reporter = reporting(
        {
            f"{namespace}/{name}": BrokerEntry(
                name, name, namespace, targets={name: Target(name, name, namespace, name)}
            )
            for name in names
        }
    )
    for route in routes:
        for name in TargetCounts.__struct_fields__:
            setattr(route.stats, name, 10**12)
        route.stats.health.lose("SubscriberFailing", '😀\x00"' * 1000)
    route.stats.failure_rate.value = 1
    summary = reporter.summary()
    assert len(msgspec.json.encode([summary, reporter.observations()])) < 195 << 10
    assert summary.targets[0].name == names[-1]
    assert len(summary.inlets) + len(summary.targets) + summary.omitted == 600


def test_observations_that_turned_go_first_by_namespace_and_the_others_take_turns():
    def broker(namespace, count):
        targets = {str(n): Target(f"{namespace}-{n}", str(n), namespace, "b") for n in range(count)}
        return {f"{namespace}/b": BrokerEntry("b", "b", namespace, targets=targets)}

    routes, reporter = reporting(broker("greedy", 3000) | broker("quiet", 1))
    for route in routes:
        route.stats.health.fail(*REFUSED)
    reports = [reporter.observations().items for _ in range(8)]
    assert len(reports[0]) < 3000
    assert reports[0][1].uid == "quiet-0"
    for some in (reports[:4], reports[4:]):
        assert len({each.uid for report in some for each in report}) == 3001
    route.stats.health.succeed()
    assert reporter.observations().items[0].uid == "quiet-0"


@pytest.mark.parametrize(
    ("replicas", "was_failing", "expected"),
    [
        ([(2, 900, 0), (1, 0, 100, True, REFUSED)], False, REFUSED),
        ([(1, 970, 0), (2, 0, 30, True, REFUSED)], False, None),
        ([(1, 970, 0), (2, 0, 30, True, REFUSED)], True, REFUSED),
        ([(2, 1000, 0), (1, 0, 0, False, None, STUCK)], False, STUCK),
        ([(1, 0, 0), (2, 0, 0, True, REFUSED)], False, REFUSED),
        ([(2, 0, 0), (1, 0, 0, True, REFUSED)], True, None),
    ],
)
def test_the_verdict_is_over_all_replicas(replicas, was_failing, expected):
    assert verdict([Observation("uid", *each) for each in replicas], was_failing) == expected


def test_replicas_add_up():
    names = {"kind": "Trigger", "namespace": "n", "name": "t"}
    one = TargetTraffic(
        **names, delivered=3, rate=1, latency_seconds=1, last_error="old", last_error_time="1"
    )
    two = TargetTraffic(**names, failed=1, rate=2, latency_seconds=5, last_error="new", last_error_time="2")
    assert total([Traffic(targets=(two,)), Traffic(targets=(one,))]).targets == (
        msgspec.structs.replace(two, delivered=3, rate=3, latency_seconds=2),
    )
