"""Pure: the rule on the address that a delivery dials.

The data plane sits outside the tenants' NetworkPolicies, and a tenant can read the answer in a dead letter. So a
delivery reaches only public addresses, and the networks that its controller has allowed for its destination.
"""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

IpAddress = IPv4Address | IPv6Address

ANYWHERE = ("0.0.0.0/0", "::/0")
_NAT64 = ip_network("64:ff9b::/96")
# Over IPv6, the metadata servers of Google Cloud and AWS are not link-local.
_METADATA = {ip_address("fd20:ce::254"), ip_address("fd00:ec2::254")}


def address_in(host: str) -> IpAddress | None:
    """None for a name. An IPv4 address that is dressed as an IPv6 one counts as itself."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        return IPv4Address(address.packed[12:]) if address in _NAT64 else address.ipv4_mapped or address
    return address


def is_forbidden(address: IpAddress) -> bool:
    """Whether no rule can allow it."""
    return address.is_link_local or address in _METADATA


def is_own_host(address: IpAddress) -> bool:
    # A connection to the unspecified address reaches this host.
    return address.is_loopback or address.is_unspecified


def is_within(address: IpAddress, networks: Iterable[str]) -> bool:
    return any(address in _network(each) for each in networks)


def refusal(
    address: IpAddress, allowed: Iterable[str], cluster: Iterable[str], allow_loopback: bool
) -> str | None:
    """`cluster` has the ranges of the cluster's pods, Services and nodes, which may be public ones."""
    if is_forbidden(address):
        return f"{address} is a link-local or metadata address, and events are never sent there"
    if is_own_host(address):
        only = f"{address} is a loopback address, which only PILOTHOUSE_ALLOW_LOOPBACK=true allows"
        return None if allow_loopback else only
    if is_within(address, allowed) or (address.is_global and not is_within(address, cluster)):
        return None
    return f"{address} is not a public address, and the namespace was not given it"


@lru_cache(maxsize=16384)
def _network(text: str) -> IPv4Network | IPv6Network:
    return ip_network(text, strict=False)
