"""Who may send to a Broker or a Channel, and whom the data plane has refused."""

import asyncio
import re
from typing import Any
from urllib.parse import urlencode

from dashboard.answers.resource import ObjectPath, require_entry
from dashboard.eventing.targets import BrokerPath
from dashboard.model.access import Viewer
from dashboard.model.objects.entries import Entry
from dashboard.model.values import Ref, Shown
from reconcilers.eventing.policies.controller import POLICIES_READY
from reconcilers.eventing.policies.rules import applies, is_subject
from reconcilers.eventing.policies.types import ACCOUNT_PREFIX, EventPolicy, subject_of
from reconcilers.eventing.reports import senders as reports
from reconcilers.eventing.types import INLET_KINDS, inlet_name, split_inlet_name
from reconcilers.kube.decoding import convert

_MAX_LISTED = 50
_STEPS = {
    reports.NO_IDENTITY: "No pod has this address, so the sender must show a ServiceAccount's token.",
    reports.INVALID_TOKEN: "Have it send a current token for the audience above.",
    reports.EVENT_NOT_ALLOWED: "A policy names this sender, but the event does not pass that policy's filters.",
}


class Refused(Shown, frozen=True):
    """`subject` is empty for a sender without an identity. Unless `enforced`, only `allow-all` let its events in."""

    subject: str
    address: str
    reason: str
    enforced: bool
    count: int
    last_time: str
    next_step: str


class Senders(Shown, frozen=True):
    audience: str
    policies: list[Ref]
    # What the Broker's condition says of its policies, or of the default where it has none.
    message: str
    # The latest 50, as each live replica remembers them. Null while no replica reports.
    refused: list[Refused] | None


async def get_senders(viewer: Viewer, path: BrokerPath) -> Senders:
    """Show an inlet's EventPolicies, and the senders that it refused or, under allow-all, would refuse."""
    kind = INLET_KINDS[path.ref.kind]
    entry = await require_entry(viewer, ObjectPath(kind.KIND.resource, path.namespace, path.ref.name))
    model, status = viewer.model, convert(kind, entry.body()).status
    policies = [Ref(EventPolicy.KIND.name, path.namespace, each.name) for each in status.policies]
    message = next((each.message for each in entry.conditions if each.type == POLICIES_READY), "")
    replicas = model.fleet().live("broker")
    route = f"{reports.ROUTE.removeprefix('/detail/')}?{urlencode({'namespace': path.namespace})}"
    asked = await asyncio.gather(
        *(model.details.get(each, route, list[reports.RefusedSender]) for each in replicas)
    )
    told = (
        each
        for replica, answer in zip(replicas, asked, strict=True)
        for each in answer or reports.refused_senders(replica.report)
    )
    own = reports.merged(
        each for each in told if (each.namespace, each.broker) == (path.namespace, path.broker)
    )[:_MAX_LISTED]
    refused = [
        Refused(
            each.subject,
            each.address,
            each.reason,
            each.enforced,
            each.count,
            each.last_time,
            _step(each, policies),
        )
        for each in own
    ]
    return Senders(
        status.address.audience if status.address else "", policies, message, refused if replicas else None
    )


def _step(sender: reports.RefusedSender, policies: list[Ref]) -> str:
    if sender.reason != reports.NOT_ALLOWED or not is_subject(sender.subject):
        return _STEPS.get(
            sender.reason, "A policy can name only a ServiceAccount, so have it send the token of one."
        )
    # The first policy takes the place of the default, which would shut out the Broker's own namespace.
    subjects = [sender.subject, *([] if policies else [subject_of(sender.namespace, "*")])]
    kind, inlet = split_inlet_name(sender.broker)
    name = re.sub(
        r"[:.]",
        "-",
        f"{sender.broker[:100].lower()}-from-{sender.subject.removeprefix(ACCOUNT_PREFIX)[:140]}",
    ).rstrip("-")
    listed = "".join(f'\n    - sub: "{each}"' for each in subjects)
    who = "it" if policies else f"it, and the {kind}'s own namespace,"
    return f"""To let {who} send: kubectl apply -n {sender.namespace} -f - <<'EOF'
apiVersion: {EventPolicy.KIND.api_version}
kind: EventPolicy
metadata:
  name: "{name}"
spec:
  to:
    - ref: {{apiVersion: {INLET_KINDS[kind].KIND.api_version}, kind: {kind}, name: "{inlet}"}}
  from:{listed}
EOF"""


async def reach_of(viewer: Viewer, entry: Entry) -> dict[str, Any]:
    """An EventPolicy's subjects, and its Brokers and Channels. Those are None if the viewer may list neither."""
    policy, namespace = convert(EventPolicy, entry.body()), entry.ref.namespace
    brokers: list[Ref] | None = None
    for kind, shape in INLET_KINDS.items():
        if await viewer.may("list", shape.KIND, namespace):
            there = viewer.model.objects.scan(kind, [namespace], None, None)
            own = [
                each.ref
                for each in there
                if applies(policy, inlet_name(kind, each.ref.name), each.metadata.labels)
            ]
            brokers = [*(brokers or ()), *own]
    # The data plane reads a `sub` from the spec, and only what a `ref` stands for from the status.
    named = (each.sub for each in policy.spec.from_ if is_subject(each.sub))
    resolved = policy.status.from_ if any(each.ref for each in policy.spec.from_) else ()
    return {
        "subjects": list(dict.fromkeys([*named, *resolved])),
        "brokers": brokers,
        "filtered": bool(policy.spec.filters),
    }
