"""eventpolicy-controller: resolves each policy's subjects. And what an inlet's status says of its policies."""

from collections.abc import Iterator

from reconcilers.api import (
    READY,
    Context,
    Descriptor,
    KindUnavailable,
    Object,
    ObjectReference,
    Read,
    Reference,
    Stalled,
    Status,
    Value,
    Watch,
)
from reconcilers.eventing.policies.rules import (
    ADMISSION,
    MAX_NAMESPACE_BYTES,
    TOO_MANY,
    applies,
    faults,
    size_of,
)
from reconcilers.eventing.policies.types import EventPolicy, subject_of
from reconcilers.eventing.settings import POLICY, EventingPolicy
from reconcilers.eventing.sources.stand_down import KNATIVE_EVENTING, reads_of, stand_down_for
from reconcilers.eventing.types import Inlet, Mode, PolicyName, inlet_name

POLICIES_READY = "EventPoliciesReady"
POLICY_READS = (Read(EventPolicy, Watch.ON_DEMAND),)
_RESOLVED = "SubjectsResolved"
_KNATIVE = KNATIVE_EVENTING[:1]
_WHO: dict[Mode, str] = {
    "allow-same-namespace": "senders of its own namespace",
    "deny-all": "nobody",
    "allow-all": "anyone",
}


class _Auth(Value, frozen=True):
    service_account_name: str = ""
    service_account_names: tuple[str, ...] = ()


class _SenderStatus(Status, frozen=True):
    auth: _Auth = _Auth()


class _Sender(Object, frozen=True):
    status: _SenderStatus = _SenderStatus()


async def reconcile(ctx: Context, policy: EventPolicy) -> None:
    ctx.mark("AuthenticationEnabled", "True")
    subjects, problems = [], []
    for source in policy.spec.from_:
        try:
            subjects += await _subjects(ctx, source.ref) if source.ref else [source.sub]
        except Stalled as problem:
            problems.append(str(problem))
    ctx.set_status(from_=tuple(dict.fromkeys(subjects)))
    async with ctx.step(_RESOLVED):
        if problems:
            raise Stalled(
                "SubjectsNotResolved", f"{'; '.join(problems)}. The policy applies, and allows the rest"
            )


async def _subjects(ctx: Context, ref: ObjectReference) -> list[str]:
    namespace = ref.namespace or ctx.object.metadata.namespace
    sender = await ctx.get_any(_Sender, ref.api_version, ref.kind, ref.name, namespace)
    auth = sender.status.auth if sender else _Auth()
    if accounts := list(filter(None, (auth.service_account_name, *auth.service_account_names))):
        # A `*` in someone else's status must not become a pattern.
        return [subject_of(namespace, each) for each in accounts if "*" not in each]
    # One message for both, so that it does not tell what another namespace holds.
    raise Stalled(
        "", f'{ref.kind} "{namespace}/{ref.name}" does not exist, or has no status.auth.serviceAccountName'
    )


def _refers_to(policy: EventPolicy) -> Iterator[Reference]:
    for ref in filter(None, (each.ref for each in policy.spec.from_)):
        if ref.namespace in ("", policy.metadata.namespace):
            yield Reference(ref.api_version, ref.kind, policy.metadata.namespace, ref.name, _RESOLVED)


async def report_policies(ctx: Context, inlet: Inlet) -> None:
    """Sets an inlet's `status.policies` and `EventPoliciesReady`."""
    try:
        policies = await ctx.list(EventPolicy, inlet.metadata.namespace)
    except KindUnavailable as error:
        if not error.missing:
            ctx.mark(POLICIES_READY, "Unknown", error.reason, str(error))
            return
        policies = []
    name = inlet_name(inlet.KIND.name, inlet.metadata.name)
    ours = [each for each in policies if applies(each, name, inlet.metadata.labels)]
    ctx.set_status(policies=tuple(PolicyName(each.KIND.api_version, each.metadata.name) for each in ours))
    broken = [each.metadata.name for each in ours if _is_failing(each)]
    if sum(map(size_of, policies)) > MAX_NAMESPACE_BYTES:
        ctx.mark(POLICIES_READY, "False", "TooManyEventPolicies", f"Nobody can send, because {TOO_MANY}")
    elif broken:
        message = f"These apply, but allow fewer senders than they name: {', '.join(broken)}"
        ctx.mark(POLICIES_READY, "False", "EventPoliciesNotReady", message)
    elif ours:
        ctx.mark(POLICIES_READY, "True")
    else:
        mode = (await ctx.section(POLICY) or EventingPolicy()).default_authorization_mode
        ctx.mark(
            POLICIES_READY,
            "True",
            "DefaultAuthorizationMode",
            f"No EventPolicy applies, so {_WHO[mode]} may send",
        )


def _is_failing(policy: EventPolicy) -> bool:
    """A `sub` needs no controller, so a policy with no `ref` works whatever Knative's says of it."""
    ready = policy.status.condition(READY)
    unresolved = ready is not None and ready.status == "False" and any(each.ref for each in policy.spec.from_)
    return unresolved or any(faults(policy))


def policy_references(inlet: Inlet) -> list[Reference]:
    kind, namespace = EventPolicy.KIND, inlet.metadata.namespace
    return [
        Reference(kind.api_version, kind.name, namespace, each.name, POLICIES_READY)
        for each in inlet.status.policies
    ]


EVENT_POLICY = Descriptor(
    name="eventpolicy-controller",
    summary="Resolves the subjects of each EventPolicy, which says who may send to a Broker or a Channel.",
    kind=EventPolicy,
    reconcile=reconcile,
    open_to_tenants=True,
    cloud_provider=True,
    stand_down=stand_down_for(
        _KNATIVE, "Knative Eventing writes the status of EventPolicies, which we still enforce"
    ),
    conditions=("AuthenticationEnabled", _RESOLVED),
    condition_name="EventPolicyController",
    reads=(reads_of(_KNATIVE),),
    reads_any=True,
    admission=ADMISSION,
    refers_to=_refers_to,
    next_steps={
        "InvalidSpec": "Correct the fields that the message names. Until then the policy lets fewer send, or nobody.",
        "SubjectsNotResolved": "Create what spec.from names, or write its subject as a sub.",
    },
)
