"""AlloyDB as the registry sees it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reconcilers.alloydb.admin.client import open_client
from reconcilers.alloydb.cli.export import EXPORTER
from reconcilers.alloydb.cli.plan import make_plan
from reconcilers.alloydb.cli.upgrade import check_grants
from reconcilers.alloydb.connection import CONNECTION
from reconcilers.alloydb.controllers import CONTROLLERS
from reconcilers.api import Check, Client, Feature, Plan, Settings


async def _plan(
    client: Client, settings: Settings, documents: Sequence[dict[str, Any]], namespace: str
) -> Plan:
    async with open_client(settings) as cloud:
        return await make_plan(client, cloud, settings, documents, namespace)


ALLOYDB = Feature(
    name="alloydb",
    descriptors=(*CONTROLLERS, CONNECTION),
    checks=(Check("upgrade", check_grants),),
    planner=_plan,
    exporter=EXPORTER,
    alerts=Path(__file__).with_name("alerts.yaml"),
    cloud_roles={"alloydb": "roles/alloydb.admin"},
)
