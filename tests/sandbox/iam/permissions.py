"""The permissions that Google demands for each method, and those that its predefined roles hold."""

import re
from typing import Any, NamedTuple

from controlplane.sandbox.emulator import subject_of

IMPERSONATE = "iam.serviceAccounts.getAccessToken"


def _all(service: str, collections: str, verbs: str) -> set[str]:
    return {f"{service}.{collection}.{verb}" for collection in collections.split() for verb in verbs.split()}


_PUBLISHER = {"pubsub.topics.publish"}
_SUBSCRIBER = {"pubsub.subscriptions.consume", "pubsub.topics.attachSubscription", "pubsub.snapshots.seek"}
_ALLOYDB_VIEWER = _all("alloydb", "clusters instances users backups operations", "get list")
# Only the part of each role that the emulators have methods for.
ROLES = {
    "roles/pubsub.publisher": _PUBLISHER,
    "roles/pubsub.subscriber": _SUBSCRIBER,
    "roles/pubsub.editor": _PUBLISHER
    | _SUBSCRIBER
    | _all("pubsub", "topics subscriptions snapshots", "create get list update delete"),
    "roles/monitoring.viewer": {"monitoring.timeSeries.list"},
    "roles/alloydb.viewer": _ALLOYDB_VIEWER,
    "roles/alloydb.admin": _ALLOYDB_VIEWER
    | _all("alloydb", "clusters instances users backups", "create update delete")
    | {"alloydb.clusters.promote"},
    "roles/iam.serviceAccountTokenCreator": {IMPERSONATE},
}

# Every other method is a verb and a noun, such as GetTopic, and needs the permission of that name.
_IRREGULAR = {
    "Publish": "pubsub.topics.publish",
    "ListTopicSubscriptions": "pubsub.topics.get",
    "GetIamPolicy": "pubsub.topics.getIamPolicy",
    "SetIamPolicy": "pubsub.topics.setIamPolicy",
    "Pull": "pubsub.subscriptions.consume",
    "StreamingPull": "pubsub.subscriptions.consume",
    "Acknowledge": "pubsub.subscriptions.consume",
    "ModifyAckDeadline": "pubsub.subscriptions.consume",
    "Seek": "pubsub.subscriptions.consume",
    "ListTimeSeries": "monitoring.timeSeries.list",
    "CreateSecondaryCluster": "alloydb.clusters.create",
    "CreateSecondaryInstance": "alloydb.instances.create",
    "RestoreCluster": "alloydb.clusters.create",
}


class Need(NamedTuple):
    permission: str
    resource: str


def needs(api: str, method: str, request: Any) -> list[Need]:
    """`api` is the first part of the API's permissions, such as `pubsub`."""
    verb, noun = re.findall("[A-Z][a-z]+", method)[0], re.sub("^[A-Z][a-z]+|s$", "", method)
    found = [Need(_IRREGULAR.get(method) or f"{api}.{noun.lower()}s.{verb.lower()}", subject_of(request))]
    if method == "CreateSubscription":
        found.append(Need("pubsub.topics.attachSubscription", request.topic))
    if method == "CreateSnapshot":
        found.append(Need("pubsub.subscriptions.consume", request.subscription))
    if method == "Seek" and request.snapshot:
        found.append(Need("pubsub.snapshots.seek", request.snapshot))
    return found
