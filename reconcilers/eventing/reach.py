"""Where a namespace's deliveries may go, as far as a spec and the cluster's objects tell.

The answer is the networks that the data plane may dial for a destination, beside public addresses. It applies them
after DNS, so a name that turns out to lead elsewhere, or is changed later, gains nothing.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import ClassVar
from urllib.parse import urlsplit

from reconcilers.api import Destination, Kind, Object, Read, Reader, Service, Settings, Stalled, Value, Watch
from reconcilers.eventing.settings import POLICY, DestinationRule, EventingPolicy, broker_base
from reconcilers.eventing.targets.addresses import ANYWHERE, address_in, is_forbidden, is_own_host, refusal

NOT_ALLOWED = "DestinationNotAllowed"

_SERVICE_LABEL = "kubernetes.io/service-name"
_BY_HAND = "endpointslice.kubernetes.io/managed-by!=endpointslice-controller.k8s.io"


class _Endpoint(Value, frozen=True):
    addresses: tuple[str, ...] = ()


class EndpointSlice(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices")

    endpoints: tuple[_Endpoint, ...] | None = None


REACH_READS = (Read(EndpointSlice, Watch.ON_DEMAND),)


class NotAllowed(Stalled):
    def __init__(self, why: str, policy: EventingPolicy | None, rule: DestinationRule) -> None:
        command = POLICY.grant_command(policy, "allowedDestinations", rule)
        super().__init__(NOT_ALLOWED, f"{why}, so its events wait. An admin can allow it: {command}")
        self.why, self.rule = why, rule


def own_broker(settings: Settings, url: str) -> str:
    """The address of the Broker of ours that the URL names, however it spells our Service. Else an empty string."""
    base, parts = broker_base(settings), urlsplit(url)
    host = parts.hostname or ""
    ours = _service_in(host, settings) == ("pilothouse-broker", settings.namespace) or url.startswith(
        f"{base}/"
    )
    return base + parts.path.removeprefix(urlsplit(base).path).rstrip("/") if ours else ""


async def networks_for(
    reader: Reader, settings: Settings, namespace: str, destination: Destination, url: str
) -> tuple[str, ...]:
    """`url` is what the destination resolved to. Raises Stalled if the namespace may not send there."""
    return await _Reach(reader, settings, namespace, await reader.section(POLICY)).of(destination, url)


class _Reach:
    def __init__(
        self, reader: Reader, settings: Settings, namespace: str, policy: EventingPolicy | None
    ) -> None:
        self._reader = reader
        self._settings = settings
        self._namespace = namespace
        self._policy = policy
        rules = (policy.allowed_destinations if policy else None) or ()
        hosts = [
            host.lower()
            for rule in rules
            if any(fnmatchcase(namespace, each) for each in rule.namespaces)
            for host in rule.hosts
        ]
        self._networks = tuple(each for each in hosts if address_in(each.partition("/")[0]))
        self._names = [each for each in hosts if each not in self._networks]

    async def of(self, destination: Destination, url: str) -> tuple[str, ...]:
        host, ref = (urlsplit(url).hostname or "").rstrip("."), destination.ref
        address, service = address_in(host), _service_in(host, self._settings)
        if address and is_forbidden(address):
            raise Stalled(
                NOT_ALLOWED, f"{address} is a link-local or metadata address, and events are never sent there"
            )
        if not address and any(fnmatchcase(host, each) for each in self._names):
            return ANYWHERE
        # Its controller chose the address. A tenant's own domain, as on a DomainMapping, could lead anywhere.
        own_object = ref and ref.api_version != "v1" and ref.namespace in ("", self._namespace)
        if own_object and (address or (service and ".svc" in host)):
            return ANYWHERE
        if service and service[1] == self._namespace:
            return await self._of_own_service(service[0], host)
        if service and ".svc" in host:
            return await self._of_foreign_service(*service, host)
        return self._of_outside(host)

    def _of_outside(self, host: str, through: str = "") -> tuple[str, ...]:
        if address := address_in(host):
            if not is_own_host(address) and refusal(address, self._networks, (), allow_loopback=False):
                raise self._not_allowed(
                    f"{through or 'The destination'} leads to {address}, which is not public", host
                )
        elif "." not in host and host != "localhost" and not self._networks:
            fix = f"write {host}.{self._namespace}.svc for a Service of this namespace"
            raise Stalled(
                NOT_ALLOWED, f"The name {host} would be looked up in Pilothouse's own namespace; {fix}"
            )
        return self._networks

    async def _of_own_service(self, name: str, host: str) -> tuple[str, ...]:
        service = await self._reader.get(Service, name, self._namespace, view=_where_it_leads)
        if service is None:
            return self._networks
        spec, named = service.spec, f'Service "{name}"'
        if spec.type == "ExternalName":
            leads_to = spec.external_name.lower().rstrip(".")
            if any(fnmatchcase(leads_to, each) for each in self._names):
                return ANYWHERE
            if ".svc" in leads_to and _service_in(leads_to, self._settings) and not self._networks:
                raise self._not_allowed(f"{named} is an ExternalName for {leads_to}", leads_to)
            return self._of_outside(leads_to, named)
        async for each in self._addresses(name, _BY_HAND):
            address = address_in(each)
            if address is None or refusal(address, self._networks, (), allow_loopback=False):
                raise self._not_allowed(f"{named} has the endpoint {each}, which no selector gave it", host)
        if spec.cluster_ip == "None":
            return (
                *self._networks,
                *sorted({each async for each in self._addresses(name, f"{_SERVICE_LABEL}={name}")}),
            )
        return (*self._networks, *spec.cluster_ips)

    async def _of_foreign_service(self, name: str, namespace: str, host: str) -> tuple[str, ...]:
        """A rule with a CIDR may cover it."""
        with suppress(NotAllowed):
            service = (
                await self._reader.get(Service, name, namespace, view=_where_it_leads)
                if self._networks
                else None
            )
            if service and service.spec.cluster_ip:
                return (
                    self._networks
                    if service.spec.cluster_ip == "None"
                    else self._of_outside(service.spec.cluster_ip)
                )
        raise self._not_allowed(f"{host} is a Service of another namespace", host)

    async def _addresses(self, service: str, labels: str) -> AsyncIterator[str]:
        for each in await self._reader.list(
            EndpointSlice, self._namespace, labels=labels, view=_addresses_of
        ):
            if each.metadata.labels.get(_SERVICE_LABEL) == service:
                for address in _addresses_of(each)[1]:
                    yield address

    def _not_allowed(self, why: str, host: str) -> NotAllowed:
        return NotAllowed(why, self._policy, DestinationRule((self._namespace,), (host,)))


def _service_in(host: str, settings: Settings) -> tuple[str, str] | None:
    """The name and namespace of the Service that the cluster's DNS would take the host for."""
    labels = host.rstrip(".").removesuffix(f".{settings.cluster_domain}").split(".")
    if labels[-1] == "svc" and len(labels) in (3, 4):  # with four, one pod of a headless Service
        return labels[-3], labels[-2]
    return (labels[0], labels[1]) if len(labels) == 2 else None


def _where_it_leads(service: Service) -> object:
    return service.spec.type, service.spec.external_name, service.spec.cluster_ips


def _addresses_of(slice: EndpointSlice) -> tuple[str | None, list[str]]:
    addresses = [address for each in slice.endpoints or () for address in each.addresses]
    return slice.metadata.labels.get(_SERVICE_LABEL), addresses
