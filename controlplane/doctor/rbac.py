"""Asks the API server whether you may install, or whether each installed identity may do its job."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from itertools import product
from typing import Any, NamedTuple

import msgspec

from controlplane.doctor.findings import REAPPLY, Cluster, some
from controlplane.install.installation import CLUSTER_ROLE, INSTALLED, WEB, Document
from controlplane.install.manifests import manifests
from reconcilers.kube.client import Client
from reconcilers.kube.core import CustomResourceDefinition, Namespace, Secret
from reconcilers.kube.errors import Forbidden
from reconcilers.kube.objects import Key
from reconcilers.runtime.sdk.feature import Finding

_GROUP = "authorization.k8s.io/v1"
_AT_ONCE = 16


class Action(NamedTuple):
    verb: str
    group: str
    resource: str
    subresource: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        resource = ".".join(filter(None, (self.resource, self.group)))
        return f"{self.verb} {'/'.join(filter(None, (resource, self.subresource)))}"


async def check_rbac(cluster: Cluster) -> AsyncIterator[Finding]:
    client, namespace = cluster.client, cluster.install.namespace
    documents = manifests(cluster.install)
    if cluster.manager is None:
        if refused := await _refused(client, {}, list(_to_install(documents, namespace))):
            yield Finding("failed", f"you may not {some(map(str, refused))}", "install as a cluster-admin")
        else:
            yield Finding("ok", "you may install everything")
        return
    needs, healthy = _needs(documents), True
    for account, actions in needs.items():
        if refused := await _refused(client, _subject(namespace, account), actions):
            healthy = False
            yield Finding("failed", f"{account} may not {some(map(str, refused))}", REAPPLY)
    if healthy:
        yield Finding("ok", f"all {len(needs)} identities have what they need")
    secrets = [Action(verb, "", Secret.KIND.plural, namespace=namespace) for verb in ("get", "list")]
    if await _refused(client, _subject(namespace, WEB), secrets) != secrets:
        fix = "remove the binding that grants it, which is none of ours"
        yield Finding("warning", f"{WEB} may read Secrets, and should not", fix)
    with contextlib.suppress(Forbidden):
        if await client.get_version(Secret.KIND, Key(namespace, f"{WEB}-token")):
            fix = f"once the rollout has ended: kubectl delete secret {WEB}-token -n {namespace}"
            yield Finding("warning", f"the Secret {WEB}-token holds a token that never expires", fix)


def _to_install(documents: list[Document], namespace: str) -> Iterator[Action]:
    used = {each["kind"] for each in documents}
    for kind in (Namespace.KIND, CustomResourceDefinition.KIND, *INSTALLED):
        for verb in ("create", "patch") if kind.name in used else ():
            yield Action(verb, kind.group, kind.plural, namespace=namespace if kind.namespaced else "")
    for verb in ("escalate", "bind"):
        yield Action(verb, CLUSTER_ROLE.group, CLUSTER_ROLE.plural)


def _needs(documents: list[Document]) -> dict[str, list[Action]]:
    """All that the roles of the install let each ServiceAccount do."""
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in documents}
    needs = defaultdict(list)
    for binding in (each for each in documents if "roleRef" in each):
        namespace = binding["metadata"].get("namespace", "")
        for rule in by_name[binding["roleRef"]["kind"], binding["roleRef"]["name"]].get("rules", ()):
            choices = (rule["verbs"], rule["apiGroups"], rule["resources"], rule.get("resourceNames", [""]))
            for verb, group, path, name in product(*choices):
                resource, _, subresource = path.partition("/")
                action = Action(verb, group, resource, subresource, namespace, name)
                needs[binding["subjects"][0]["name"]].append(action)
    return needs


def _subject(namespace: str, account: str) -> dict[str, Any]:
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
    return {"user": f"system:serviceaccount:{namespace}:{account}", "groups": groups}


async def _refused(client: Client, subject: dict[str, Any], actions: list[Action]) -> list[Action]:
    """With no subject, it asks about the caller."""
    kind = "SubjectAccessReview" if subject else "SelfSubjectAccessReview"

    async def allowed(action: Action) -> bool:
        review = {
            "apiVersion": _GROUP,
            "kind": kind,
            "spec": {**subject, "resourceAttributes": action._asdict()},
        }
        answer = await client.request("POST", f"/apis/{_GROUP}/{kind.lower()}s", body=review)
        return bool(msgspec.json.decode(answer)["status"]["allowed"])

    verdicts: list[bool] = []
    for start in range(0, len(actions), _AT_ONCE):
        verdicts += await asyncio.gather(*map(allowed, actions[start : start + _AT_ONCE]))
    return [action for action, verdict in zip(actions, verdicts, strict=True) if not verdict]
