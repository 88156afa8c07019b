"""Cloud Monitoring's ListTimeSeries, for the two metrics of a Pub/Sub subscription's backlog.

It answers on the Pub/Sub emulator's port. Like the real service, it shows a sample only some time after taking it.
"""

import re
from collections import deque
from typing import Any, NamedTuple

from google.cloud.monitoring_v3 import types

from controlplane.sandbox.emulator import Code, Refusal
from controlplane.sandbox.pubsub import PubSubEmulator

PERMISSION = "monitoring.timeSeries.list"
_METRICS = tuple(
    f"pubsub.googleapis.com/subscription/{name}"
    for name in ("num_undelivered_messages", "oldest_unacked_message_age")
)
_FILTER = re.compile(
    r'metric\.type ?= ?"(?P<metric>[^"]+)"'
    r"(?: AND resource\.labels\.subscription_id ?= ?"
    r'(?:starts_with\("(?P<prefix>[^"]*)"\)|one_of\((?P<ids>"[^"]+"(?:, ?"[^"]+"){0,99})\)))?'
)
_MAX_POINTS = 100_000
_KEPT_SAMPLES = 6


class _Sample(NamedTuple):
    time: int
    # The value of each of the metrics, by the subscription's full name.
    values: dict[str, tuple[int, int]]


class MonitoringEmulator:
    """Make it before the Pub/Sub emulator starts. Deny it through that emulator's `denied_permissions`."""

    def __init__(self, pubsub: PubSubEmulator) -> None:
        # How long a sample stays hidden. The real service takes up to 120 seconds.
        self.lateness = 1.0
        # What Google would charge for.
        self.series_returned = 0
        self._pubsub = pubsub
        self._samples: deque[_Sample] = deque(maxlen=_KEPT_SAMPLES)
        request = types.ListTimeSeriesRequest.pb()
        pubsub.serve("google.monitoring.v3.MetricService", "ListTimeSeries", request, self._list)

    def _list(self, request: Any) -> Any:
        if PERMISSION in self._pubsub.denied_permissions:
            raise Refusal(
                Code.PERMISSION_DENIED, f"Permission {PERMISSION} denied (or the resource may not exist)."
            )
        wanted = _FILTER.fullmatch(request.filter)
        if wanted is None or not request.interval.HasField("end_time"):
            raise Refusal(
                Code.INVALID_ARGUMENT, "The filter must name one metric type, and the interval needs an end."
            )
        if wanted["metric"] not in _METRICS:
            raise Refusal(Code.NOT_FOUND, f'Cannot find metric(s) that match type = "{wanted["metric"]}".')
        if not request.page_token:
            self._sample()
        start, end = request.interval.start_time.seconds, request.interval.end_time.seconds
        latest = min(end, self._pubsub.date() - self.lateness)
        visible = [each for each in reversed(self._samples) if start < each.time <= latest]
        prefix = f"{request.name}/subscriptions/{wanted['prefix'] or ''}"
        names = {name for each in visible for name in each.values if name.startswith(prefix)}
        if wanted["ids"]:
            names &= {prefix + each for each in re.findall('"([^"]+)"', wanted["ids"])}
        self.series_returned += 0 if request.page_token else len(names)
        response, points = types.ListTimeSeriesResponse.pb()(), 0
        for name in sorted(each for each in names if each >= request.page_token):
            if points >= min(request.page_size or _MAX_POINTS, _MAX_POINTS):
                response.next_page_token = name
                break
            points += _add_series(response, wanted["metric"], name, visible)
        return response

    def _sample(self) -> None:
        """Samples are taken when someone asks, so that an emulator that nobody asks costs nothing."""
        now = int(self._pubsub.date())
        if self._samples and now - self._samples[-1].time < self.lateness / 2:
            return
        values, date = {}, int(self._pubsub.date())
        for name in self._pubsub.subscriptions:
            published = [each.publish_time.seconds for each in self._pubsub.backlog(name)]
            values[name] = (len(published), date - min(published, default=date))
        self._samples.append(_Sample(now, values))


def _add_series(response: Any, metric: str, name: str, samples: list[_Sample]) -> int:
    _, project, _, subscription = name.split("/")
    labels = {"project_id": project, "subscription_id": subscription}
    series = response.time_series.add(
        metric={"type": metric},
        resource={"type": "pubsub_subscription", "labels": labels},
        metric_kind="GAUGE",
        value_type="INT64",
    )
    for each in samples:
        if name in each.values:
            moment = {"seconds": each.time}
            value = {"int64_value": each.values[name][_METRICS.index(metric)]}
            series.points.add(interval={"start_time": moment, "end_time": moment}, value=value)
    return len(series.points)
