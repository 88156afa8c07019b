"""Applies the rule on addresses to each one that is about to be dialled, after DNS."""

import asyncio
import errno
import socket
from collections.abc import Callable
from functools import lru_cache
from typing import ClassVar

import msgspec
from aiohappyeyeballs import AddrInfoType

from reconcilers.eventing.targets.addresses import address_in, is_own_host, is_within, refusal
from reconcilers.eventing.types import NODE, SERVICE_CIDR
from reconcilers.kube.cache import Cache
from reconcilers.kube.errors import NotFound
from reconcilers.kube.informer import Informer
from reconcilers.kube.objects import Kind, Object, Value
from reconcilers.runtime.process.http.dialling import SocketFactory

# The errno of a refusal.
NOT_ALLOWED = errno.EACCES


class _Ranges(Value, frozen=True):
    cidrs: tuple[str, ...] = ()
    pod_cidrs: tuple[str, ...] = msgspec.field(default=(), name="podCIDRs")


class _NodeAddress(Value, frozen=True):
    address: str = ""


class _NodeStatus(Value, frozen=True):
    addresses: tuple[_NodeAddress, ...] = ()


class _ServiceCidr(Object, frozen=True):
    KIND: ClassVar[Kind] = SERVICE_CIDR
    spec: _Ranges = _Ranges()


class _Node(Object, frozen=True):
    KIND: ClassVar[Kind] = NODE
    spec: _Ranges = _Ranges()
    status: _NodeStatus = _NodeStatus()


class ClusterRanges:
    """The addresses of the cluster's pods, Services and nodes."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._informers: tuple[Informer[_Node], Informer[_ServiceCidr]] | None = None
        self._public: list[str] | None = None

    async def run(self) -> None:
        with self._cache.watch(_Node) as nodes, self._cache.watch(_ServiceCidr) as services:
            self._informers = nodes, services
            for each in self._informers:
                each.subscribe(self._changed)
            await asyncio.Event().wait()

    def public(self) -> list[str] | None:
        """Those of them that look public. None while they are not known."""
        if self._public is None and self._informers:
            nodes, services = self._informers
            # Kubernetes has served ServiceCIDRs since 1.33.
            if nodes.synced and (services.synced or isinstance(services.error, NotFound)):
                ranges = [cidr for each in services.objects.values() for cidr in each.spec.cidrs]
                for node in nodes.objects.values():
                    ranges += (*node.spec.pod_cidrs, *(each.address for each in node.status.addresses))
                self._public = [
                    each for each in ranges if (at := address_in(each.partition("/")[0])) and at.is_global
                ]
        return self._public

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if self._informers and self._informers[0].synced:
            self._public = None


def guards(
    allow_loopback: bool, cluster: Callable[[], list[str] | None]
) -> Callable[[tuple[str, ...]], SocketFactory]:
    """Gives the socket factory for a destination's allowed networks. Connections are shared only under one factory."""

    @lru_cache(maxsize=16384)
    def guard(allowed: tuple[str, ...]) -> SocketFactory:
        def create(target: AddrInfoType) -> socket.socket:
            family, kind, protocol, _, (host, *_) = target
            address, ranges = address_in(str(host)), cluster()
            assert address is not None
            if ranges is None and not is_own_host(address) and not is_within(address, allowed):
                raise OSError(NOT_ALLOWED, "the cluster's own address ranges have not been read yet")
            if why := refusal(address, allowed, ranges or (), allow_loopback):
                raise OSError(NOT_ALLOWED, why)
            return socket.socket(family, kind, protocol)

        return create

    return guard
