"""The field table: the one place that says how a spec field meets the API.

Mapping in both directions, the diff, the update mask, range checks and immutability all follow from it.
"""

import enum
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from reconcilers.alloydb.names import without_project
from reconcilers.alloydb.types import AlloyDBCluster, Database

INSTANCE_TYPES = ("PRIMARY", "READ_POOL", "SECONDARY")
DAYS = ("MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY")
# The client's enum, which a test holds this to. The webhook does not pay for importing the client.
DATABASE_VERSIONS = tuple(f"POSTGRES_{major}" for major in range(13, 20))
INT32 = 2**31 - 1


class Refers(enum.Enum):
    NETWORK = enum.auto()
    KEY = enum.auto()
    CLUSTER = enum.auto()


@dataclass(frozen=True, eq=False)
class Field:
    # Dotted, from the top of the object.
    path: str
    # Dotted, in the JSON form of the API's message.
    api: str
    # Empty if the field is immutable.
    mask: str
    # Whether Get returns it.
    readable: bool = True
    secret: bool = False
    refers: Refers | None = None
    # Turns a value that is not empty into the form in which two are compared.
    canonical: Callable[[Any], Any] = lambda value: value
    # The other member of the API's oneof, which setting this field removes.
    displaces: str = ""
    choices: tuple[str, ...] = ()
    between: tuple[int, int] | None = None

    def same(self, one: Any, other: Any) -> bool:
        """`false`, `0`, `[]` and `{}` equal an absent value, as the API does not tell them apart."""
        if not one or not other:
            return not one and not other
        return bool(self.canonical(one) == self.canonical(other))


def seconds(duration: str) -> Decimal:
    return Decimal(duration.removesuffix("s"))


def _snake(path: str) -> str:
    return re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), path)


def _leaf(path: str, **facts: Any) -> Field:
    """Updated by its own mask path."""
    return Field(f"spec.{path}", path, _snake(path), **facts)


def _part(path: str, **facts: Any) -> Field:
    """Updated by replacing the top-level message that it is part of."""
    return Field(f"spec.{path}", path.removesuffix("Ref"), _snake(path.partition(".")[0]), **facts)


def _fixed(path: str, api: str = "", **facts: Any) -> Field:
    return Field(f"spec.{path}", api or path.removesuffix("Ref"), "", **facts)


def _hours(times: list[dict[str, int]]) -> set[frozenset[tuple[str, int]]]:
    return {frozenset(each.items()) for each in times}


LABELS = Field("metadata.labels", "labels", "labels")
INSTANCE_TYPE = _fixed("instanceType", choices=INSTANCE_TYPES)
AVAILABILITY_TYPE = _leaf("availabilityType", choices=("REGIONAL", "ZONAL"))

INSTANCE_FIELDS = (
    INSTANCE_TYPE,
    LABELS,
    _leaf("annotations"),
    _leaf("displayName"),
    AVAILABILITY_TYPE,
    _leaf("gceZone", readable=False),
    _leaf("databaseFlags"),
    _leaf("machineConfig.cpuCount", between=(1, INT32)),
    _leaf("machineConfig.machineType"),
    _leaf("readPoolConfig.nodeCount", between=(1, INT32)),
    _leaf("networkConfig.enablePublicIp"),
    _leaf("networkConfig.enableOutboundPublicIp"),
    _leaf("networkConfig.authorizedExternalNetworks"),
    _leaf("connectionPoolConfig.enabled"),
    _leaf("connectionPoolConfig.flags"),
    _leaf("queryInsightsConfig.queryStringLength", between=(256, 4500)),
    _leaf("queryInsightsConfig.queryPlansPerMinute", between=(0, 20)),
    _leaf("queryInsightsConfig.recordApplicationTags"),
    _leaf("queryInsightsConfig.recordClientAddress"),
    _leaf("observabilityConfig.enabled"),
    _leaf("observabilityConfig.preserveComments"),
    _leaf("observabilityConfig.trackWaitEvents"),
    _leaf("observabilityConfig.maxQueryStringLength", between=(1, INT32)),
    _leaf("observabilityConfig.recordApplicationTags"),
    _leaf("observabilityConfig.queryPlansPerMinute", between=(0, 200)),
    _leaf("observabilityConfig.trackActiveQueries"),
    _leaf("observabilityConfig.trackClientAddress"),
    _leaf("observabilityConfig.assistiveExperiencesEnabled"),
)

CLUSTER_TYPE = _fixed("clusterType", choices=("PRIMARY", "SECONDARY"))
DATABASE_VERSION = _fixed("databaseVersion", choices=DATABASE_VERSIONS)
NETWORK = _fixed("networkConfig.networkRef", refers=Refers.NETWORK, canonical=without_project)
PRIMARY_CLUSTER = _fixed(
    "secondaryConfig.primaryClusterNameRef", refers=Refers.CLUSTER, canonical=without_project
)
USER = _part("initialUser.user", readable=False)
PASSWORD = _part("initialUser.password", readable=False, secret=True)

CLUSTER_FIELDS = (
    CLUSTER_TYPE,
    DATABASE_VERSION,
    NETWORK,
    _fixed("networkConfig.allocatedIpRange"),
    PRIMARY_CLUSTER,
    _fixed("encryptionConfig.kmsKeyNameRef", refers=Refers.KEY),
    LABELS,
    _part("displayName", readable=False),
    USER,
    PASSWORD,
    _part("automatedBackupPolicy.enabled"),
    _part("automatedBackupPolicy.backupWindow", canonical=seconds),
    _part("automatedBackupPolicy.location"),
    _part("automatedBackupPolicy.labels"),
    _part("automatedBackupPolicy.encryptionConfig.kmsKeyNameRef", refers=Refers.KEY),
    _part(
        "automatedBackupPolicy.timeBasedRetention.retentionPeriod",
        canonical=seconds,
        displaces="automatedBackupPolicy.quantityBasedRetention",
    ),
    _part(
        "automatedBackupPolicy.quantityBasedRetention.count",
        between=(1, INT32),
        displaces="automatedBackupPolicy.timeBasedRetention",
    ),
    _part("automatedBackupPolicy.weeklySchedule.daysOfWeek", canonical=set),
    _part("automatedBackupPolicy.weeklySchedule.startTimes", canonical=_hours),
    _part("continuousBackupConfig.enabled"),
    _part("continuousBackupConfig.recoveryWindowDays", between=(1, 35)),
    _part("continuousBackupConfig.encryptionConfig.kmsKeyNameRef", refers=Refers.KEY),
    _part("maintenanceUpdatePolicy.maintenanceWindows"),
)


def table_of(obj: Database) -> tuple[Field, ...]:
    return CLUSTER_FIELDS if isinstance(obj, AlloyDBCluster) else INSTANCE_FIELDS
