import msgspec

from dataplane.routing.routes import Routes
from dataplane.telemetry.reports import Reporter
from reconcilers.eventing.reports.traffic import Traffic, TriggerTraffic, total
from reconcilers.eventing.targets.model import BrokerEntry, Target, TargetsConfig


def test_a_report_fits_in_a_lease_and_keeps_the_failing():
    namespace, long = "n" * 63, "x" * 249
    names = [f"{long}{number:04}" for number in range(300)]
    brokers = {
        f"{namespace}/{name}": BrokerEntry(
            name, name, namespace, targets={name: Target(name, name, namespace, name)}
        )
        for name in names
    }
    routes = Routes()
    routes.update(TargetsConfig(brokers))
    for route in routes:
        route.tally.delivered = 10**12
        route.tally.fail("SubscriberFailing", '😀\x00"' * 1000)
    route.tally.failure_rate.value = 1
    summary = Reporter(routes).summary()
    assert len(msgspec.json.encode([summary, Reporter(routes).outcomes()])) < 195 << 10
    assert summary.triggers[0].name == names[-1]
    assert len(summary.brokers) + len(summary.triggers) + summary.omitted == 600


def test_outcomes_that_turned_go_first_by_namespace_and_the_others_take_turns():
    def broker(namespace, count):
        targets = {str(n): Target(str(n), str(n), namespace, "b") for n in range(count)}
        return {f"{namespace}/b": BrokerEntry("b", "b", namespace, targets=targets)}

    routes = Routes()
    routes.update(TargetsConfig(broker("greedy", 3000) | broker("quiet", 1)))
    reporter = Reporter(routes)
    for route in routes:
        route.tally.fail("SubscriberFailing", "HTTP 503")
    reports = [reporter.outcomes() for _ in range(8)]
    assert len(reports[0]) < 3000 and reports[0][1].namespace == "quiet"
    for some in (reports[:4], reports[4:]):
        assert len({(each.namespace, each.name) for report in some for each in report}) == 3001
    route.tally.outcome.succeed()
    assert (reporter.outcomes()[0].namespace, route.tally.outcome.reported_reason) == ("quiet", "")


def test_replicas_add_up():
    one = TriggerTraffic(
        "n", "t", "b", delivered=3, rate=1, latency_seconds=1, last_error="old", last_error_time="1"
    )
    two = TriggerTraffic(
        "n", "t", "b", failed=1, rate=2, latency_seconds=5, last_error="new", last_error_time="2"
    )
    assert total([Traffic(triggers=(two,)), Traffic(triggers=(one,))]).triggers == (
        msgspec.structs.replace(two, delivered=3, rate=3, latency_seconds=2),
    )
