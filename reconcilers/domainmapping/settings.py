"""The feature's gate, and its section of the ControlPlane, `spec.domainMapping`."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

from reconcilers.api import FieldError, Gate, Reader, Section, Stage, Value

GATE = Gate("DomainMapping", Stage.BETA, "Route custom domains to Services, from Knative's DomainMappings.")

DNS_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
OBJECT_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


class GatewayRef(Value, frozen=True):
    namespace: str = ""
    name: str = ""


class DomainMappingSettings(Value, frozen=True):
    route: Annotated[
        Literal["HTTPRoute", "KnativeIngress"], Meta(description="What to make for each DomainMapping.")
    ] = "HTTPRoute"
    gateway: Annotated[GatewayRef | None, Meta(description="The Gateway that HTTPRoutes attach to.")] = None
    tls_listener: Annotated[
        Literal["ListenerSet", "Gateway"],
        Meta(
            description="Where a mapping's HTTPS listener goes. Gateway needs only the core of the Gateway API."
        ),
    ] = "Gateway"
    https_port: Annotated[int, Meta(description="The port of each HTTPS listener.")] = 443
    public_https_port: Annotated[
        int | None, Meta(description="The port that clients use for HTTPS, if it is not httpsPort.")
    ] = None
    listeners_per_namespace: Annotated[
        int, Meta(description="How many of the Gateway's 64 listeners one namespace's mappings may take.")
    ] = 16
    ingress_class: Annotated[
        str, Meta(description="Of a Knative Ingress, unless an annotation names one.")
    ] = "istio.ingress.networking.knative.dev"
    autocreate_cluster_domain_claims: Annotated[
        bool,
        Meta(description="Whether a namespace may take any free domain. If not, an admin makes the claims."),
    ] = False
    serving_namespace: Annotated[
        str, Meta(description="Where to look for Knative Serving and its leftovers.")
    ] = "knative-serving"

    @property
    def client_port(self) -> int:
        return self.public_https_port or self.https_port

    @property
    def gateway_with_listeners(self) -> GatewayRef | None:
        """The Gateway that HTTPS listeners are added to, if that is the chosen way."""
        return self.gateway if (self.route, self.tls_listener) == ("HTTPRoute", "Gateway") else None


def _validate(settings: DomainMappingSettings) -> Iterator[FieldError]:
    if settings.gateway and not DNS_LABEL.fullmatch(settings.gateway.namespace):
        yield FieldError("gateway.namespace", "must be the name of the Gateway's namespace")
    if settings.gateway and not OBJECT_NAME.fullmatch(settings.gateway.name):
        yield FieldError("gateway.name", "must be the name of a Gateway")
    for path, port in (("httpsPort", settings.https_port), ("publicHttpsPort", settings.public_https_port)):
        if port is not None and not 1 <= port <= 65535:
            yield FieldError(path, f"{port} is no port; write 1 to 65535")
    if settings.listeners_per_namespace < 1:
        yield FieldError("listenersPerNamespace", "must be 1 or more")
    if not settings.ingress_class:
        yield FieldError("ingressClass", "may not be empty; leave it out for the default")
    if not DNS_LABEL.fullmatch(settings.serving_namespace):
        yield FieldError("servingNamespace", "must be the name of a namespace")


DOMAIN_MAPPING = Section(
    "domainMapping", DomainMappingSettings, "How DomainMappings become routes.", _validate
)


async def read_settings(reader: Reader) -> DomainMappingSettings:
    return await reader.section(DOMAIN_MAPPING) or DomainMappingSettings()
