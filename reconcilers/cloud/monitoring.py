"""Reads the newest value of a metric from Cloud Monitoring, for many resources in one call."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from reconcilers.api import Settings
from reconcilers.cloud.channels import Endpoint
from reconcilers.cloud.endpoints import MONITORING
from reconcilers.cloud.messages import message_class
from reconcilers.cloud.token import NoToken

# Pub/Sub's metrics are sampled once a minute and show up to two minutes later. This reaches the last few samples.
_WINDOW_SECONDS = 360
_MAX_POINTS = 100_000
# `one_of` takes a hundred. Fewer keep the filter short, and Google charges by the series, not by the call.
_VALUES_A_CALL = 20
_CALL_SECONDS = 30


class MonitoringError(Exception):
    """The text holds the gRPC status and Google's own message."""


class Point(NamedTuple):
    value: int
    # When Google sampled it, in Unix seconds.
    time: int


class Monitoring:
    def __init__(self, endpoint: Endpoint, channel: Any, project: str) -> None:
        self._endpoint = endpoint
        self._request = message_class("ListTimeSeriesRequest")
        self._project = f"projects/{project}"
        self._list = channel.unary_unary(
            "/google.monitoring.v3.MetricService/ListTimeSeries",
            self._request.SerializeToString,
            message_class("ListTimeSeriesResponse").FromString,
        )

    async def newest(self, metric: str, label: str, wanted: str | Sequence[str]) -> dict[str, Point]:
        """By the value of the resource label `label`, where that starts with `wanted` or is one of them."""
        if isinstance(wanted, str):
            return await self._newest(metric, label, f'starts_with("{wanted}")')
        found: dict[str, Point] = {}
        for start in range(0, len(wanted), _VALUES_A_CALL):
            quoted = ", ".join(f'"{each}"' for each in wanted[start : start + _VALUES_A_CALL])
            found |= await self._newest(metric, label, f"one_of({quoted})")
        return found

    async def _newest(self, metric: str, label: str, comparison: str) -> dict[str, Point]:
        from grpc.aio import AioRpcError

        now = int(time.time()) + 1
        request = self._request(
            name=self._project,
            filter=f'metric.type = "{metric}" AND resource.labels.{label} = {comparison}',
            interval={"start_time": {"seconds": now - _WINDOW_SECONDS}, "end_time": {"seconds": now}},
            page_size=_MAX_POINTS,
        )
        routing = (("x-goog-request-params", f"name={self._project}"),)
        found: dict[str, Point] = {}
        while True:
            try:
                headers = await self._endpoint.headers(_CALL_SECONDS)
                page = await self._list(request, timeout=_CALL_SECONDS, metadata=routing + headers)
            except NoToken as error:
                raise MonitoringError(str(error)) from None
            except AioRpcError as error:
                self._endpoint.note_failure(error.code().name, headers)
                raise MonitoringError(
                    f"Cloud Monitoring answered {error.code().name}: {error.details()}"
                ) from None
            for series in page.time_series:
                # Points come newest first, and a series may go on in the next page.
                for point in series.points[:1]:
                    newest = Point(point.value.int64_value, point.interval.end_time.seconds)
                    found.setdefault(series.resource.labels[label], newest)
            if not page.next_page_token:
                return found
            request.page_token = page.next_page_token


@asynccontextmanager
async def open_monitoring(settings: Settings) -> AsyncIterator[Monitoring]:
    endpoint = await Endpoint.find(MONITORING, settings)
    async with endpoint.open_channel() as channel:
        yield Monitoring(endpoint, channel, settings.project)
