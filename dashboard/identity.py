"""All that runweb's own identity may do. It writes only the Event of a sign-out, and never reads a Secret."""

from dashboard.features import feature_pages
from dashboard.model.diagnosis.outages import WEBHOOK_CONFIGURATION, WEBHOOK_KIND
from dashboard.model.objects.kinds import Kinds
from dashboard.model.rights import RBAC_KINDS
from reconcilers.kube.core import Event, Lease, Namespace
from reconcilers.kube.objects import Kind
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.sdk.feature import Grant

_FOLLOW = ("list", "watch")
# A review is sent as a create, but nothing is stored.
_REVIEWS = (
    Kind("authentication.k8s.io", "v1", "TokenReview", "tokenreviews", namespaced=False),
    Kind("authorization.k8s.io", "v1", "SubjectAccessReview", "subjectaccessreviews", namespaced=False),
)


def grants(registry: Registry) -> list[Grant]:
    return [
        *(Grant(each.kind, _FOLLOW) for each in Kinds(registry)),
        Grant(Event.KIND, _FOLLOW),
        Grant(Namespace.KIND, _FOLLOW),
        Grant(Lease.KIND, _FOLLOW, own_namespace=True),
        Grant(Event.KIND, ("create",), own_namespace=True),
        *(Grant(kind, _FOLLOW) for kind in RBAC_KINDS),
        Grant(WEBHOOK_KIND, _FOLLOW, names=(WEBHOOK_CONFIGURATION,)),
        *(grant for each in feature_pages(registry).values() for grant in each.grants),
        *(Grant(kind, ("create",)) for kind in _REVIEWS),
    ]
