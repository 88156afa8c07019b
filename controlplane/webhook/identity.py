"""The names under which the webhook is installed, and all that its identity may do."""

from reconcilers.kube.core import Lease, Namespace, Secret
from reconcilers.kube.objects import Kind
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.sdk.feature import Grant

SERVICE = "pilothouse-webhook"
SERVICE_PORT = 443
# The container's. It speaks only TLS, so probes need `scheme: HTTPS`.
# Outside a pod, where the install's port may be a kubelet's.
LOCAL_PORT = 8443
DEFAULTING_PATH = "/defaulting"
VALIDATION_PATH = "/resource-validation"

SECRET = "pilothouse-webhook-certs"
DEFAULTING = "defaulting.webhook.pilothouse.dev"
VALIDATION = "validation.webhook.pilothouse.dev"
LABELS = {"app.kubernetes.io/managed-by": "pilothouse"}

_GROUP = "admissionregistration.k8s.io"
MUTATING = Kind(_GROUP, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False)
VALIDATING = Kind(_GROUP, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", False)

_READ = ("get", "list", "watch")


def grants(registry: Registry) -> list[Grant]:
    looked_up = dict.fromkeys(shape.KIND for each in registry.admissions for shape in each.reads)
    return [
        # They are created by an apply, which unlike a POST can be limited to a name.
        Grant(MUTATING, ("create", "patch", *_READ), names=(DEFAULTING,)),
        Grant(VALIDATING, ("create", "patch", *_READ), names=(VALIDATION,)),
        Grant(Secret.KIND, ("create",), own_namespace=True),
        Grant(Secret.KIND, ("patch", *_READ), own_namespace=True, names=(SECRET,)),
        # In a Role, this reaches only that Role's own namespace.
        Grant(Namespace.KIND, ("get",), own_namespace=True),
        Grant(Lease.KIND, ("create", "delete", "patch"), own_namespace=True),
        *(Grant(kind, _READ) for kind in looked_up),
    ]
