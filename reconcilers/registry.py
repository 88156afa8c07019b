"""The list of descriptors. Gates, types, admission rules and settings all follow from it."""

from typing import Any

from reconcilers.alloydb import controllers as alloydb
from reconcilers.eventing.broker import BROKER
from reconcilers.eventing.orphans import PUBSUB_ORPHAN
from reconcilers.eventing.trigger import TRIGGER
from reconcilers.health.operator_status import OPERATOR_STATUS
from reconcilers.health.serviceaccount_token import SERVICEACCOUNT_TOKEN
from reconcilers.runtime.catalog import Registry
from reconcilers.runtime.descriptor import Descriptor

DESCRIPTORS: list[Descriptor[Any]] = [
    SERVICEACCOUNT_TOKEN,
    OPERATOR_STATUS,
    BROKER,
    TRIGGER,
    PUBSUB_ORPHAN,
    alloydb.CLUSTER,
    alloydb.INSTANCE,
]


def load() -> Registry:
    return Registry(DESCRIPTORS)
