"""Where we never send. The rule is applied to the address that is about to be dialled, after DNS."""

import errno
import socket
from collections.abc import Callable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from aiohappyeyeballs import AddrInfoType

_NAT64 = ip_network("64:ff9b::/96")
# Over IPv6, the metadata servers of Google Cloud and AWS are not link-local.
_METADATA = {ip_address("fd20:ce::254"), ip_address("fd00:ec2::254")}


@lru_cache(maxsize=4096)
def refusal(host: str, allow_loopback: bool) -> str | None:
    address = ip_address(host)
    if isinstance(address, IPv6Address):
        address = IPv4Address(address.packed[12:]) if address in _NAT64 else address.ipv4_mapped or address
    if address.is_link_local or address in _METADATA:
        return f"{address} is a link-local or metadata address, and events are never sent there"
    # A connection to the unspecified address reaches this host.
    if (address.is_loopback or address.is_unspecified) and not allow_loopback:
        return f"{address} is a loopback address, which only PILOTHOUSE_ALLOW_LOOPBACK=true allows"
    return None


def guarded_sockets(allow_loopback: bool) -> Callable[[AddrInfoType], socket.socket]:
    def create(target: AddrInfoType) -> socket.socket:
        family, kind, protocol, _, address = target
        if reason := refusal(str(address[0]), allow_loopback):
            raise OSError(errno.EACCES, reason)
        return socket.socket(family, kind, protocol)

    return create
