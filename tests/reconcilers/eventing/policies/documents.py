"""EventPolicies, and pods whose addresses are on loopback."""

import http.client
from contextlib import closing

from tests.dataplane.rig import event_headers

BROKERS = {"apiVersion": "eventing.knative.dev/v1", "kind": "Broker"}


def policy(namespace, name="p", *sources, **spec):
    """Each source is a subject, or a reference."""
    spec = {"from": [{"sub" if isinstance(each, str) else "ref": each} for each in sources], **spec}
    metadata = {"name": name, "namespace": namespace}
    return {
        "apiVersion": "eventing.knative.dev/v1alpha1",
        "kind": "EventPolicy",
        "metadata": metadata,
        "spec": spec,
    }


def account(namespace, name="*"):
    return f"system:serviceaccount:{namespace}:{name}"


def start_pod(api, namespace, name, address, account="app", **spec):
    """As the kubelet would report it. Nothing runs."""
    api.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": namespace}}
    )
    spec = {"serviceAccountName": account, "containers": [{"name": "c", "image": "i"}], **spec}
    api.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace}, "spec": spec}
    )
    api.patch_status(
        "Pod", name, namespace, {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}
    )


def send(ingress, source, path, token=None, headers={}, **attributes):  # noqa: B006
    """From the loopback address `source`. Returns the status and the text of the answer."""
    headers = event_headers(**attributes) | headers | ({"Authorization": f"Bearer {token}"} if token else {})
    with closing(http.client.HTTPConnection(ingress, timeout=60, source_address=(source, 0))) as connection:
        connection.request("POST", path, b"", headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
