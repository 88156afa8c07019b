"""Eventing as the registry sees it: its controllers, the data plane, the checks and the alerts."""

from functools import partial
from pathlib import Path
from typing import Any

from reconcilers.api import (
    CONTROL_PLANE_KEY,
    Check,
    ConfigMap,
    ControlPlane,
    Descriptor,
    Feature,
    Grant,
    Kind,
    Lease,
    Workload,
)
from reconcilers.eventing import data_plane_settings
from reconcilers.eventing.broker import BROKER
from reconcilers.eventing.channels.controller import CHANNEL
from reconcilers.eventing.data_plane_settings import BUFFER, DRAIN_SECONDS
from reconcilers.eventing.migration_check import (
    check_knative_gcp,
    check_scheduler_jobs,
    check_sink_topics,
    check_what_a_move_stops,
)
from reconcilers.eventing.policies.controller import EVENT_POLICY
from reconcilers.eventing.policies.types import EventPolicy
from reconcilers.eventing.policies.upgrade import check_senders
from reconcilers.eventing.queues.orphans import orphan_controller
from reconcilers.eventing.reach_check import check_destinations
from reconcilers.eventing.reports.backlogs import BACKLOG_PERMISSION
from reconcilers.eventing.sources.gcp.audit_logs import CLOUD_AUDIT_LOGS_SOURCE
from reconcilers.eventing.sources.gcp.build import CLOUD_BUILD_SOURCE
from reconcilers.eventing.sources.gcp.pubsub import CLOUD_PUBSUB_SOURCE
from reconcilers.eventing.sources.gcp.scheduler import CLOUD_SCHEDULER_SOURCE
from reconcilers.eventing.sources.gcp.storage import CLOUD_STORAGE_SOURCE
from reconcilers.eventing.sources.ping import PING_SOURCE
from reconcilers.eventing.trigger import TRIGGER
from reconcilers.eventing.types import NODE, SENDER_ACCOUNT, SERVICE_ACCOUNT, SERVICE_CIDR, Broker, Channel

SOURCES: tuple[Descriptor[Any], ...] = (
    PING_SOURCE,
    CLOUD_PUBSUB_SOURCE,
    CLOUD_STORAGE_SOURCE,
    CLOUD_SCHEDULER_SOURCE,
    CLOUD_BUILD_SOURCE,
    CLOUD_AUDIT_LOGS_SOURCE,
)
_TOKEN_REVIEW = Kind("authentication.k8s.io", "v1", "TokenReview", "tokenreviews", namespaced=False)
_POD = Kind("", "v1", "Pod", "pods")

DATA_PLANE = Workload(
    role="broker",
    command="runbroker",
    installed_with=BROKER,
    cpu="500m",
    memory_mib=256,
    # Copies of events in transit come on top of the buffer.
    memory_limit_mib=lambda settings: max(1024, 4 * (settings[BUFFER] >> 20)),
    drain_seconds=lambda settings: settings[DRAIN_SECONDS],
    needs_project=True,
    outage="Brokers and Channels accept no events and deliver none. Queued events are safe.",
    settings=data_plane_settings.SETTINGS,
    grants=(
        Grant(ConfigMap.KIND, ("get", "list", "watch"), own_namespace=True),
        Grant(Lease.KIND, ("create", "delete", "get", "list", "patch"), own_namespace=True),
        # For who a sender is, and whether it may send.
        Grant(_TOKEN_REVIEW, ("create",)),
        *(Grant(kind, ("list", "watch")) for kind in (_POD, EventPolicy.KIND, Broker.KIND, Channel.KIND)),
        # For where a delivery may go, and the token that it carries.
        *(Grant(kind, ("list", "watch")) for kind in (NODE, SERVICE_CIDR)),
        Grant(SERVICE_ACCOUNT, ("create",), names=(SENDER_ACCOUNT,), subresource="token"),
        Grant(ControlPlane.KIND, ("list", "watch"), names=(CONTROL_PLANE_KEY.name,)),
    ),
    cloud_permissions={
        "pubsub.topics.publish": "roles/pubsub.publisher",
        "pubsub.subscriptions.consume": "roles/pubsub.subscriber",
    },
)

EVENTING = Feature(
    name="eventing",
    descriptors=(
        BROKER,
        TRIGGER,
        CHANNEL,
        EVENT_POLICY,
        *SOURCES,
        orphan_controller([each.kind for each in SOURCES]),
    ),
    workloads=(DATA_PLANE,),
    checks=(
        Check("rivals", check_knative_gcp),
        Check("moving", check_what_a_move_stops),
        Check("moving", check_scheduler_jobs),
        Check("upgrade", check_senders),
        Check("upgrade", check_sink_topics),
        Check("upgrade", partial(check_destinations, [each.kind for each in SOURCES])),
    ),
    commands={"events": "controlplane.events.command:Command"},
    pages="dashboard.eventing.pages:PAGES",
    alerts=Path(__file__).with_name("alerts.yaml"),
    board=Path(__file__).with_name("board.yaml"),
    cloud_roles={"pubsub": "roles/pubsub.editor", "monitoring": "roles/monitoring.viewer"},
    optional_cloud_permissions={BACKLOG_PERMISSION: "the backlogs of queues read as unknown"},
)
