"""Opens a listening socket, in the same way for every process."""

import socket

from reconcilers.kube.errors import ConfigurationError


def every_interface() -> str:
    return "::" if socket.has_dualstack_ipv6() else "0.0.0.0"


def listening_socket(host: str, port: int) -> socket.socket:
    """On `::` it takes IPv4 connections too, which a socket that asyncio opens does not."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=host == "::")


def reachable_address(host: str, port: int) -> str:
    if host in ("0.0.0.0", "::"):
        # The kubelet lists the pod's addresses under its host name. In an IPv6-only cluster, none is IPv4.
        family = socket.AF_INET if host == "0.0.0.0" else socket.AF_UNSPEC
        found = socket.getaddrinfo(socket.gethostname(), None, family, socket.SOCK_STREAM)
        host = str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def cannot_listen(host: str, port: int, error: OSError) -> ConfigurationError:
    return ConfigurationError(f"cannot listen on {host}:{port}: {error.strerror}; give another address")
