"""DomainMappings, the claims on their domains, and the kinds of route that carry them."""

from pathlib import Path
from typing import Any, ClassVar

from reconcilers.api import Condition, Kind, Object, Status, Value

FINALIZER = "domainmappings.serving.knative.dev"
CREATOR = "serving.knative.dev/creator"
LAST_MODIFIER = "serving.knative.dev/lastModifier"
# The Gateway, as NAMESPACE/NAME, that may have a listener for this mapping.
LISTENER_ON = "pilothouse.dev/listener-on"
PRESERVE_HOST = "pilothouse.dev/preserve-host"
# The older spelling wins.
HTTP_PROTOCOL = ("networking.knative.dev/httpOption", "networking.knative.dev/http-protocol")

GATEWAY_API = "gateway.networking.k8s.io"
_NETWORKING = "networking.internal.knative.dev"
_CRDS = Path(__file__).parent / "crds"


class Ref(Value, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    namespace: str = ""
    address: str = ""
    group: str = ""


class Tls(Value, frozen=True):
    secret_name: str = ""


class Address(Value, frozen=True):
    url: str = ""
    name: str = ""


class DomainMappingSpec(Value, frozen=True):
    ref: Ref | None = None
    tls: Tls | None = None


class DomainMappingStatus(Status, frozen=True):
    url: str = ""
    address: Address | None = None


class DomainMapping(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(
        "serving.knative.dev",
        "v1beta1",
        "DomainMapping",
        "domainmappings",
        crd=_CRDS / "domainmappings.yaml",
        condition_fields=("severity",),
        largest_spec=64 * 1024,
    )

    spec: DomainMappingSpec = DomainMappingSpec()
    status: DomainMappingStatus = DomainMappingStatus()

    @property
    def domain(self) -> str:
        return self.metadata.name

    @property
    def redirected(self) -> bool:
        """Whether plain HTTP is to be sent on to HTTPS."""
        given = filter(None, map(self.metadata.annotations.get, HTTP_PROTOCOL))
        return next(given, "").lower() == "redirected"

    @property
    def preserves_host(self) -> bool:
        return self.metadata.annotations.get(PRESERVE_HOST) == "true"


class ClaimSpec(Value, frozen=True):
    namespace: str = ""


class ClusterDomainClaim(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(
        _NETWORKING,
        "v1alpha1",
        "ClusterDomainClaim",
        "clusterdomainclaims",
        namespaced=False,
        crd=_CRDS / "clusterdomainclaims.yaml",
    )

    spec: ClaimSpec = ClaimSpec()


class ParentRef(Value, frozen=True):
    name: str = ""
    namespace: str = ""
    group: str = GATEWAY_API
    kind: str = "Gateway"
    section_name: str = ""
    port: int = 0


class ParentStatus(Value, frozen=True):
    parent_ref: ParentRef = ParentRef()
    conditions: tuple[Condition, ...] = ()


class ListenerStatus(Value, frozen=True):
    name: str = ""
    conditions: tuple[Condition, ...] = ()


class RouteStatus(Status, frozen=True):
    parents: tuple[ParentStatus, ...] = ()
    listeners: tuple[ListenerStatus, ...] = ()


class Route(Object, frozen=True):
    """An object that we render for a DomainMapping."""

    spec: dict[str, Any] = {}
    status: RouteStatus = RouteStatus()


class KnativeIngress(Route, frozen=True):
    KIND: ClassVar[Kind] = Kind(_NETWORKING, "v1alpha1", "Ingress", "ingresses")


class HTTPRoute(Route, frozen=True):
    KIND: ClassVar[Kind] = Kind(GATEWAY_API, "v1", "HTTPRoute", "httproutes")


class ListenerSet(Route, frozen=True):
    KIND: ClassVar[Kind] = Kind(GATEWAY_API, "v1", "ListenerSet", "listenersets")


class ReferenceGrant(Route, frozen=True):
    # Gateway API serves v1 only since 1.5.
    KIND: ClassVar[Kind] = Kind(GATEWAY_API, "v1beta1", "ReferenceGrant", "referencegrants")


class GatewaySpec(Value, frozen=True):
    gateway_class_name: str = ""
    listeners: tuple[dict[str, Any], ...] = ()


class Gateway(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(GATEWAY_API, "v1", "Gateway", "gateways")

    spec: GatewaySpec = GatewaySpec()
    status: RouteStatus = RouteStatus()
