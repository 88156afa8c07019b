"""One adapter for each kind."""

from typing import Any

from reconcilers.alloydb.adapters.adapter import Adapter
from reconcilers.alloydb.adapters.backup import BackupAdapter
from reconcilers.alloydb.adapters.cluster import ClusterAdapter
from reconcilers.alloydb.adapters.instance import InstanceAdapter
from reconcilers.alloydb.adapters.user import UserAdapter
from reconcilers.alloydb.types import Resource

_ALL: tuple[Adapter[Any], ...] = (ClusterAdapter(), InstanceAdapter(), UserAdapter(), BackupAdapter())
ADAPTERS: dict[type[Resource], Adapter[Any]] = {each.shape: each for each in _ALL}
