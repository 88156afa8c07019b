"""Turns a Knative destination, which is a reference, a URI or both, into an address. It dials nothing."""

from collections.abc import Sequence
from urllib.parse import urljoin, urlsplit

import msgspec

from reconcilers.kube.core import Service
from reconcilers.kube.objects import Object, Status, Value
from reconcilers.runtime.sdk.context import Context
from reconcilers.runtime.sdk.descriptor import Read, Watch
from reconcilers.runtime.sdk.outcomes import Stalled

# Add these to the `reads` of a descriptor that calls `resolve_destination`.
DESTINATION_READS = (Read(Service, Watch.ON_DEMAND),)


class ObjectReference(Value, frozen=True, forbid_unknown_fields=True):
    """Names an object in a spec. An empty `namespace` means that of the object whose spec it is."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    namespace: str = ""
    # In place of `api_version`: whichever version of this group the cluster prefers.
    group: str = ""

    @property
    def api(self) -> str:
        """What to give `Context.get_any` as the apiVersion."""
        return self.api_version or (self.group and f"{self.group}/*")


class Destination(Value, frozen=True, forbid_unknown_fields=True):
    """Where to send something: an object's address, a URI, or a URI relative to an object's address."""

    ref: ObjectReference | None = None
    uri: str = ""
    ca_certs: str = msgspec.field(default="", name="CACerts")
    # Asks for a token with this audience on each request.
    audience: str = ""


class Address(Value, frozen=True):
    """A URL, and the PEM certificates to trust for it if they are not the system's."""

    url: str = ""
    ca_certs: str = msgspec.field(default="", name="CACerts")
    # What a sender's token must be for.
    audience: str = ""


class _AddressableStatus(Status, frozen=True):
    address: Address | None = None
    addresses: tuple[Address, ...] = ()


class Addressable(Object, frozen=True):
    """An object of any kind, read for `status.address` and its conditions. Pass it to `Context.get_any`."""

    status: _AddressableStatus = _AddressableStatus()


async def resolve_destination(ctx: Context, destination: Destination, what: str = "Destination") -> Address:
    """The address of a destination. Raises `Stalled` with the reason `<what>NotFound` or `<what>NotAddressable`.

    The descriptor needs `reads_any=True`, and `DESTINATION_READS` among its `reads`.
    """
    if destination.ref is None:
        return Address(destination.uri, destination.ca_certs, destination.audience)
    base = await _address_of(ctx, destination.ref, what)
    url = urljoin(base.url, destination.uri)
    return Address(url, destination.ca_certs or base.ca_certs, destination.audience or base.audience)


def http_port(ports: Sequence[int]) -> int | None:
    """Which of a Service's ports to send HTTP to: 80, or else its only one. None if it has several others."""
    if not ports or 80 in ports:
        return 80
    return ports[0] if len(ports) == 1 else None


def is_http_url(text: str) -> bool:
    """Whether the text is an absolute http or https URL."""
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def _proxied_ports(service: Service) -> list[int]:
    """The ports on which the Service's name answers. Empty where the cluster does not restrict them."""
    spec = service.spec
    # The name of a headless or ExternalName Service leads straight to hosts, whatever ports it lists.
    if spec.type == "ExternalName" or spec.cluster_ip == "None":
        return []
    return sorted({each.port for each in spec.ports if each.protocol == "TCP"})


async def _address_of(ctx: Context, ref: ObjectReference, what: str) -> Address:
    namespace = ref.namespace or ctx.object.metadata.namespace
    named = f'{ref.kind} "{namespace}/{ref.name}"'
    if (ref.api_version, ref.kind) == ("v1", "Service"):
        if service := await ctx.get(Service, ref.name, namespace, view=_proxied_ports):
            ports = _proxied_ports(service)
            if (port := http_port(ports)) is None:
                fix = "give it port 80, or use a uri with the port instead of the ref"
                raise Stalled(f"{what}NotAddressable", f"{named} has the ports {ports}; {fix}")
            host = f"{ref.name}.{namespace}.svc.{ctx.settings.cluster_domain}"
            return Address(f"http://{host}" if port == 80 else f"http://{host}:{port}")
    elif found := await ctx.get_any(Addressable, ref.api, ref.kind, ref.name, namespace):
        address = found.status.address or next(iter(found.status.addresses), None)
        if address is None or not is_http_url(address.url):
            raise Stalled(
                f"{what}NotAddressable", f"{named} has no http or https URL in status.address.url yet"
            )
        return address
    raise Stalled(f"{what}NotFound", f"{named} does not exist")
