"""What knowing the sender costs: a cluster with many pods and policies, beside one with none."""

from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.delivery.load import ATTRIBUTES, SENDERS, Side
from benchmarks.delivery.sides import Stage
from controlplane.sandbox import Sandbox
from reconcilers.eventing.policies.types import EventPolicy, subject_of
from reconcilers.eventing.types import audience_of

NOBODY, BY_ADDRESS, BY_TOKEN = "No pods and no policies", "By the pod's address", "By a token"
_PODS_AN_ACCOUNT = 5
_SENDERS = "senders"


def known_senders(sandbox: Sandbox, stage: Stage, pods: int, policies: int) -> dict[str, Side]:
    """Every policy applies to the Brokers, and has a filter. Each sender is another pod, with another token."""
    api = sandbox.api

    def start_pod(number: int) -> str:
        account, address = f"app{number // _PODS_AN_ACCOUNT}", f"127.1.{number // 250}.{number % 250 + 1}"
        metadata = {"name": f"pod{number}", "namespace": _SENDERS, "labels": {"app": account}}
        spec = {"serviceAccountName": account, "containers": [{"name": "main", "image": "none"}]}
        api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        api.patch_status("Pod", metadata["name"], _SENDERS, {"phase": "Running", "podIPs": [{"ip": address}]})
        return address

    def add_account(number: int) -> None:
        metadata = {"name": f"app{number}", "namespace": _SENDERS}
        api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})

    def add_policy(number: int) -> None:
        spec = {
            "from": [{"sub": subject_of(_SENDERS, f"app{number}")}],
            "filters": [{"exact": {"type": ATTRIBUTES["ce-type"]}}],
        }
        metadata = {"name": f"p{number}", "namespace": "known"}
        api.create(
            {
                "apiVersion": EventPolicy.KIND.api_version,
                "kind": "EventPolicy",
                "metadata": metadata,
                "spec": spec,
            }
        )

    sandbox.create_namespace(_SENDERS)
    sandbox.create_namespace("known")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_account, range(pods // _PODS_AN_ACCOUNT + 1)))
        addresses = list(pool.map(start_pod, range(pods)))
        list(pool.map(add_policy, range(policies)))
    side, audience = stage.data_plane("known"), audience_of("known/b0")
    tokens = [sandbox.token_for(f"app{number}", _SENDERS, audiences=[audience]) for number in range(SENDERS)]
    sources = tuple(addresses[::_PODS_AN_ACCOUNT][:SENDERS])
    return {
        BY_ADDRESS: side._replace(sources=sources),
        BY_TOKEN: side._replace(sources=sources, tokens=tuple(tokens)),
    }


def api_calls(sandbox: Sandbox) -> float:
    """So far, for pods, policies and tokens. Watches are left out."""
    families = text_string_to_metric_families(
        "\n".join(
            line
            for line in sandbox.kubectl("get", "--raw=/metrics").splitlines()
            if line.startswith("apiserver_request_total")
        )
    )
    return sum(
        each.value
        for family in families
        for each in family.samples
        if each.labels["resource"] in ("pods", "eventpolicies", "tokenreviews")
        and each.labels["verb"] != "WATCH"
    )
