"""Describes an existing cluster, its instances and its users as objects that adopt them. It only reads."""

import re
from typing import Any

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters import ADAPTERS
from reconcilers.alloydb.adapters.user import USER_TYPE
from reconcilers.alloydb.admin.client import AlloyDB, CloudError, open_client
from reconcilers.alloydb.admin.diff import digest_of
from reconcilers.alloydb.admin.fields import LABELS
from reconcilers.alloydb.admin.mapping import MANAGED_LABEL, Message
from reconcilers.alloydb.admin.order import listed, without_ready
from reconcilers.alloydb.annotations import (
    DELETION_POLICY,
    DELETION_PROTECTION,
    MADE_FOR,
    MANAGED_BY_LABEL,
    made_for,
)
from reconcilers.alloydb.types import AlloyDBCluster, AlloyDBInstance, AlloyDBUser, Document, Resource
from reconcilers.api import ConfigurationError, Export, Exporter, Settings, convert

# The roles that AlloyDB and PostgreSQL keep for themselves.
_SYSTEM_USER = re.compile(
    r"pg_.*|alloydb(admin|agent|export|iamuser|iamgroupuser|importexport|metadata|observability|replica|sqllogical|superuser)"
)
# What both Google and Kubernetes take as a label's key or value. Other labels stay in the cloud, unmanaged.
_PORTABLE = re.compile(r"([a-z0-9]([a-z0-9_-]{0,61}[a-z0-9])?)?")


async def _export(settings: Settings, name: str, namespace: str) -> Export:
    async with open_client(settings) as client:
        try:
            return await export_cluster(client, name, namespace)
        except CloudError as error:
            raise ConfigurationError(f"cannot read {name}: {error}") from None


async def export_cluster(client: AlloyDB, name: str, namespace: str) -> Export:
    cluster = await ADAPTERS[AlloyDBCluster].find(client, name)
    if cluster is None:
        raise ConfigurationError(f"{name} does not exist; check the project, the location and the ID")
    first = _document(AlloyDBCluster, cluster | {"name": name}, names.id_of(name), namespace)
    if problem := _problem(AlloyDBCluster, first):
        raise ConfigurationError(f"Pilothouse cannot manage {name}: {problem}")
    first["metadata"].setdefault("annotations", {})[DELETION_PROTECTION] = "true"
    documents = [first]
    notes = [f"the cluster is annotated with {DELETION_PROTECTION}, which covers its instances and users"]

    instances = await client.list_in(name, "instance")
    members: list[tuple[type[Resource], Message]] = [(AlloyDBInstance, each) for each in instances]
    if without_ready(name, "PRIMARY", instances):
        notes.append("users are left out: they can be managed only through a PRIMARY instance that is READY")
    else:
        users = await client.list_in(name, "user")
        users = [each for each in users if not _SYSTEM_USER.fullmatch(names.id_of(each["name"]))]
        # Google's client has no names for the types of an IAM group and its members, so they come as numbers.
        grouped = [
            each for each in users if each.get("userType", USER_TYPE.choices[0]) not in USER_TYPE.choices
        ]
        members += [(AlloyDBUser, each) for each in users if each not in grouped]
        if grouped:
            notes.append(
                f"IAM groups and their members are left out: {listed(each['name'] for each in grouped)}"
            )
        notes.append("passwords cannot be read, so the users have none here and keep the ones that they have")
    for shape, actual in members:
        document = _document(shape, actual, _object_name(name, actual["name"]), namespace)
        document["spec"] = {"clusterRef": {"name": names.id_of(name)}} | document["spec"]
        if actual["name"].endswith("/users/postgres"):
            document["metadata"]["annotations"] = {DELETION_POLICY: "abandon"}
        if problem := _problem(shape, document):
            notes.append(f"{actual['name']} is left out: {problem}")
        else:
            documents.append(document)
    if not namespace or made_for(cluster) != namespace:
        rule = f"{{namespaces: [{namespace or 'NAMESPACE'}], projects: ['{names.project_of(name)}']}}"
        notes.append(
            f"adopting it needs this rule in spec.alloydb.allowedProjects of the ControlPlane: {rule}"
        )
    return Export(documents, notes)


def _document(shape: type[Resource], actual: Message, name: str, namespace: str) -> Document:
    adapter, labels = ADAPTERS[shape], actual.get("labels", {})
    metadata: dict[str, Any] = {"name": name, "namespace": namespace}
    metadata["labels"] = {
        key: value
        for key, value in sorted(labels.items())
        if key not in (*MANAGED_LABEL, MADE_FOR) and _PORTABLE.fullmatch(key) and _PORTABLE.fullmatch(value)
    }
    if LABELS in adapter.fields and not MANAGED_LABEL.items() <= labels.items():
        metadata["annotations"] = {MANAGED_BY_LABEL: "false"}
    return {
        "apiVersion": shape.KIND.api_version,
        "kind": shape.KIND.name,
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": adapter.export(actual),
    }


def _object_name(cluster: str, member: str) -> str:
    """A digest keeps apart the IDs that differ only in what a Kubernetes name cannot hold."""
    identifier = names.id_of(member)
    plain = "-".join(re.findall("[a-z0-9]+", identifier.lower()))
    if plain != identifier:
        plain = f"{plain}-{digest_of(identifier)[:6]}".lstrip("-")
    return f"{names.id_of(cluster)}.{plain}"


def _problem(shape: type[Resource], document: Document) -> str:
    obj = convert(shape, document)
    return "; ".join(map(str, obj.faults or ADAPTERS[shape].errors(obj)))


EXPORTER = Exporter("projects/PROJECT/locations/LOCATION/clusters/ID", names.CLUSTER, _export)
