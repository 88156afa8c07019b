"""The built-in kinds that more than one package reads, each with only the fields that we use."""

from typing import ClassVar

import msgspec

from reconcilers.kube.objects import Kind, Object, Value


class Namespace(Object, frozen=True):
    """A Namespace, with its metadata only."""

    KIND: ClassVar[Kind] = Kind("", "v1", "Namespace", "namespaces", namespaced=False)


class ServiceAccount(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind("", "v1", "ServiceAccount", "serviceaccounts")


class ConfigMap(Object, frozen=True):
    """A ConfigMap. Read it with `Watch.BY_NAME`."""

    KIND: ClassVar[Kind] = Kind("", "v1", "ConfigMap", "configmaps")

    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


class Secret(Object, frozen=True):
    """A Secret, whose `data` is decoded from base64. Read it with `Watch.BY_NAME`."""

    KIND: ClassVar[Kind] = Kind("", "v1", "Secret", "secrets")

    type: str = ""
    data: dict[str, bytes] = {}

    def __repr__(self) -> str:
        return f"Secret({self.key})"


class ServicePort(Value, frozen=True):
    port: int
    name: str = ""
    protocol: str = "TCP"


class ServiceSpec(Value, frozen=True):
    type: str = ""
    cluster_ip: str = msgspec.field(default="", name="clusterIP")
    ports: tuple[ServicePort, ...] = ()
    cluster_ips: tuple[str, ...] = msgspec.field(default=(), name="clusterIPs")
    external_name: str = ""


class Service(Object, frozen=True):
    """A Kubernetes Service, with its type, addresses and ports."""

    KIND: ClassVar[Kind] = Kind("", "v1", "Service", "services")

    spec: ServiceSpec = ServiceSpec()


class DeploymentSpec(Value, frozen=True):
    replicas: int = 1


class Deployment(Object, frozen=True):
    """A Deployment, with its number of replicas."""

    KIND: ClassVar[Kind] = Kind("apps", "v1", "Deployment", "deployments")

    spec: DeploymentSpec = DeploymentSpec()


class LeaseSpec(Value, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(Object, frozen=True):
    """A Kubernetes Lease."""

    KIND: ClassVar[Kind] = Kind("coordination.k8s.io", "v1", "Lease", "leases")

    spec: LeaseSpec = LeaseSpec()


class InvolvedObject(Value, frozen=True):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class EventSource(Value, frozen=True):
    component: str = ""


class Event(Object, frozen=True):
    """A core Event. A controller of objects may create them without saying so."""

    KIND: ClassVar[Kind] = Kind("", "v1", "Event", "events")

    involved_object: InvolvedObject = InvolvedObject()
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int = 0
    source: EventSource = EventSource()
    first_timestamp: str | None = None
    last_timestamp: str | None = None
    event_time: str | None = None
    reporting_component: str = ""


class CustomResourceDefinition(Object, frozen=True):
    """A CRD, with its metadata only."""

    KIND: ClassVar[Kind] = Kind(
        "apiextensions.k8s.io",
        "v1",
        "CustomResourceDefinition",
        "customresourcedefinitions",
        namespaced=False,
    )
