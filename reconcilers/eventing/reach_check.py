"""For `doctor`: the destinations that their namespaces may not send to."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from typing import Any, cast
from urllib.parse import urlsplit

import msgspec

from reconcilers.api import (
    CONTROL_PLANE_KEY,
    Client,
    ControlPlane,
    Destination,
    Finding,
    Key,
    NotFound,
    Object,
    Reader,
    Section,
    Settings,
    Stalled,
)
from reconcilers.eventing.annotations import delivery_spec_of
from reconcilers.eventing.reach import NotAllowed, networks_for, own_broker
from reconcilers.eventing.settings import POLICY
from reconcilers.eventing.sources.types import Source
from reconcilers.eventing.targets.addresses import address_in
from reconcilers.eventing.types import TRIGGER_FINALIZER, Broker, Trigger


class _Direct:
    """As much of a `Reader` as the rule needs, straight from the API server."""

    def __init__(self, client: Client, control_plane: ControlPlane | None) -> None:
        self._client = client
        self._control_plane = control_plane

    async def get(self, shape: type[Object], name: str, namespace: str, **_: Any) -> Object | None:
        return await self._client.get(shape, Key(namespace, name))

    async def list(self, shape: type[Object], namespace: str, *, labels: str, **_: Any) -> Sequence[Object]:
        return (await self._client.list(shape, namespace, labels=labels))[0]

    async def section(self, section: Section[Any]) -> Any:
        return section.read(self._control_plane)[0]


async def check_destinations(
    sources: Sequence[type[Source]], client: Client, settings: Settings
) -> AsyncIterator[Finding]:
    reader, unknown = cast(Reader, _Direct(client, await client.get(ControlPlane, CONTROL_PLANE_KEY))), set()
    kinds: list[type[Broker | Trigger | Source]] = [Broker, Trigger, *sources]
    for kind in kinds:
        with suppress(NotFound):
            for obj in (await client.list(kind))[0]:
                namespace, named = obj.metadata.namespace, f"{kind.KIND.name} {obj.key}"
                for destination, url in _destinations(obj, settings):
                    try:
                        networks = await networks_for(reader, settings, namespace, destination, url)
                    except NotAllowed as refusal:
                        patch = {POLICY.name: {"allowedDestinations": [msgspec.to_builtins(refusal.rule)]}}
                        yield Finding("warning", f"{named} holds its events: {refusal.why}", patch=patch)
                    except Stalled as refusal:
                        yield Finding(
                            "warning", f"{named} holds its events: {refusal}", "correct its address"
                        )
                    else:
                        host = urlsplit(url).hostname or ""
                        unknown |= set() if networks or address_in(host) or ".svc" in host else {host}
    if unknown:
        yield Finding(
            "ok",
            f"these must resolve to public addresses, or have a rule: {', '.join(sorted(unknown))}",
        )


def _destinations(obj: Broker | Trigger | Source, settings: Settings) -> Iterator[tuple[Destination, str]]:
    """Of an object that is ours, each with its URL. A `ref` has the one that it last resolved to."""
    found: list[tuple[Destination | None, str]] = []
    if isinstance(obj, Source):
        found, delivery = [(obj.spec.sink, obj.status.sink_uri)], delivery_spec_of(obj)
    elif obj.ours if isinstance(obj, Broker) else TRIGGER_FINALIZER in obj.metadata.finalizers:
        delivery = obj.spec.delivery
        found = [(obj.spec.subscriber, obj.status.subscriber_uri)] if isinstance(obj, Trigger) else []
    else:
        return
    found.append(
        (delivery.dead_letter_sink if delivery else None, getattr(obj.status, "dead_letter_sink_uri", ""))
    )
    for destination, resolved in found:
        ref, url = (destination.ref, resolved or destination.uri) if destination else (None, "")
        if ref and (ref.api_version, ref.kind) == ("v1", "Service"):
            url = f"http://{ref.name}.{ref.namespace or obj.metadata.namespace}.svc.{settings.cluster_domain}"
        if destination and url.startswith("http") and not own_broker(settings, url):
            yield destination, url
