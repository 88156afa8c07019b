"""Spans for ingress, attempts and replies. OpenTelemetry is imported only if its variables name an endpoint."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from dataplane.cloudevents.binding import trace_in
from dataplane.cloudevents.event import Event
from reconcilers.kube.errors import ConfigurationError


class Span:
    def __init__(self, span: Any, event: Event) -> None:
        # The event with this span as its parent, to be sent on.
        self.event = event
        self._span = span

    def end_with(self, status: int, error: str) -> None:
        from opentelemetry.trace import StatusCode

        if status:
            self._span.set_attribute("http.response.status_code", status)
        if error:
            self._span.set_status(StatusCode.ERROR, error)


class Tracer:
    def __init__(self, exporter: Any, environ: Mapping[str, str]) -> None:
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace import SpanKind
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        named = environ.get("OTEL_SERVICE_NAME") or "service.name=" in environ.get(
            "OTEL_RESOURCE_ATTRIBUTES", ""
        )
        resource = Resource.create({} if named else {"service.name": "pilothouse-broker"})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("pilothouse")
        self._propagator = TraceContextTextMapPropagator()
        self._kinds = {"ingress": SpanKind.SERVER, "reply": SpanKind.PRODUCER}
        self._client_kind = SpanKind.CLIENT

    def close(self) -> None:
        """Sends the last spans. It blocks."""
        self._provider.shutdown()

    @contextmanager
    def span(self, name: str, event: Event, **about: str | int) -> Iterator[Span]:
        """A child of the span that the event came with. `about` becomes attributes that start with `pilothouse.`."""
        attributes: dict[str, str | int] = {
            **{f"cloudevents.event_{each}": event.attributes[each] for each in ("id", "source", "type")},
            **{f"pilothouse.{key}": value for key, value in about.items()},
        }
        parent = self._propagator.extract(event.trace or trace_in(event.attributes))
        kind = self._kinds.get(name, self._client_kind)
        with self._tracer.start_as_current_span(
            name, parent, kind, attributes, record_exception=False
        ) as span:
            headers: dict[str, str] = {}
            self._propagator.inject(headers)
            yield Span(span, replace(event, trace=trace_in(headers)))


def tracer_from(environ: Mapping[str, str]) -> Tracer | None:
    """The SDK and its exporters read the other standard variables themselves."""

    def either(suffix: str) -> str:
        return environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{suffix}") or environ.get(
            f"OTEL_EXPORTER_OTLP_{suffix}", ""
        )

    exporters = environ.get("OTEL_TRACES_EXPORTER", "").strip().lower()
    if environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true" or exporters == "none":
        return None
    if not either("ENDPOINT") and not exporters:
        return None
    if exporters not in ("", "otlp"):
        raise ConfigurationError(f"OTEL_TRACES_EXPORTER is {exporters!r}; write otlp or none")
    protocol = either("PROTOCOL").strip().lower() or "http/protobuf"
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter

        return Tracer(GrpcExporter(), environ)
    if protocol == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter

        return Tracer(HttpExporter(), environ)
    raise ConfigurationError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}; write http/protobuf or grpc")
