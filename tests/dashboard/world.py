"""A sandbox with a manager and a runweb, and the users who look at it."""

import json
import os
import re
import secrets
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import requests
from websockets.sync.client import connect

from controlplane.install.objects.rbac import identity
from controlplane.sandbox.waiting import eventually
from dashboard.identity import grants
from reconcilers import registry
from tests.reconcilers.eventing.cluster import broker_document, trigger_document

MANAGE = Path(__file__).parents[2] / "manage.py"
READ = ("get", "list", "watch")
TENANT_GROUPS = ["eventing.knative.dev", "alloydb.cnrm.cloud.google.com"]
WEB_USER = "system:serviceaccount:pilothouse-system:web"


class Visitor(requests.Session):
    def __init__(self, url, token=None):
        super().__init__()
        self.url, self.token, self.trust_env = url, token, False
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    def request(self, method, path, **options):
        return super().request(method, self.url + path, **{"timeout": 60, **options})

    def json(self, route, **parameters):
        response = self.get(f"/api/v1/{route}", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def rows(self, route, **parameters):
        return self.json(route, **parameters)["results"]

    def socket(self, watch, **options):
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        url = f"{self.url.replace('http', 'ws')}/ws/?watch={quote(watch)}"
        return connect(url, proxy=None, max_size=None, **{"additional_headers": headers, **options})


def receive_until(socket, wanted):
    """Every message up to and including the first that is `wanted`."""
    messages = []
    while not messages or not wanted(messages[-1]):
        assert len(messages) < 100, messages[-1]
        messages.append(json.loads(socket.recv(60)))
    return messages


class World:
    def __init__(self, sandbox, manage):
        self.sandbox, self.api, self._manage = sandbox, sandbox.api, manage

    def run(self, *args, **env):
        return self._manage(*args, env=env, sandbox=self.sandbox)

    def start_manager(self, *flags, **env):
        return self.run("runcontrollers", "--address=127.0.0.1:0", *flags, **env)

    def start_web(self, *flags, proxy=None):
        """With no more rights than `manifests` gives it."""
        namespace = self.sandbox.namespace
        for document in identity("web", "pilothouse-web", namespace, grants(registry.load())):
            self.api.apply(document)
        kubeconfig = self.sandbox.kubeconfig_for(self.sandbox.token_for("web", namespace), proxy)
        return self.run("runweb", "--address=127.0.0.1:0", f"--kubeconfig={kubeconfig}", *flags)

    def open(self, *web_flags):
        self.manager, self.web = self.start_manager(), self.start_web(*web_flags)
        self.admin = Visitor(self.web.url, self.sandbox.token)
        return self

    def namespace(self):
        return self.sandbox.create_namespace(f"team-{secrets.token_hex(4)}")

    def user(self, namespace, verbs=READ, events=READ, names=(), operator=False):
        """A visitor whose rights end at one namespace. Its account has the name `.account`."""
        account = f"user-{secrets.token_hex(4)}"
        rules = [{"apiGroups": TENANT_GROUPS, "resources": ["*"], "verbs": verbs, "resourceNames": names}]
        rules += [{"apiGroups": [""], "resources": ["events"], "verbs": events}] if events else []
        self.bind("Role", account, namespace, rules)
        if operator:
            rule = {"apiGroups": ["pilothouse.dev"], "resources": ["controlplanes"], "verbs": ["get"]}
            self.bind("ClusterRole", account, namespace, [rule])
        visitor = Visitor(self.web.url, self.sandbox.token_for(account, namespace))
        visitor.account = account
        return visitor

    def bind(self, kind, account, namespace, rules):
        group = "rbac.authorization.k8s.io"
        metadata = {"name": account, **({"namespace": namespace} if kind == "Role" else {})}
        common = {"apiVersion": f"{group}/v1", "metadata": metadata}
        self.api.apply({**common, "kind": kind, "rules": rules})
        subject = {"kind": "ServiceAccount", "name": account, "namespace": namespace}
        role = {"apiGroup": group, "kind": kind, "name": account}
        self.api.apply({**common, "kind": f"{kind}Binding", "subjects": [subject], "roleRef": role})
        # The authorizer learns of a binding a moment later, and runweb would remember a refusal for seconds.
        rule = rules[0]
        attributes = {
            "namespace": namespace,
            "group": rule["apiGroups"][0],
            "resource": rule["resources"][0],
            "verb": rule["verbs"][0],
            "name": next(iter(rule.get("resourceNames", ())), ""),
        }
        review = {
            "spec": {"user": f"system:serviceaccount:{namespace}:{account}", "resourceAttributes": attributes}
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        eventually(lambda: self.api.request("POST", path, review)["status"]["allowed"])

    def broker(self, namespace, name="default", **options):
        return self.api.apply(broker_document(namespace, name, **options))

    def trigger(self, namespace, name, broker="default", **options):
        return self.api.apply(trigger_document(namespace, name, broker, **options))

    def cluster(self, namespace, name, password, project=None):
        project = project or self.sandbox.project
        spec = {
            "projectRef": {"external": project},
            "location": "europe-west1",
            "networkConfig": {"networkRef": {"external": f"projects/{project}/global/networks/default"}},
            "initialUser": {"user": "postgres", "password": password},
        }
        self._kubectl_apply("AlloyDBCluster", namespace, name, spec)

    def instance(self, namespace, name, cluster):
        spec = {"clusterRef": {"name": cluster}, "instanceType": "PRIMARY", "machineConfig": {"cpuCount": 4}}
        self._kubectl_apply("AlloyDBInstance", namespace, name, spec)

    def database_user(self, namespace, name, cluster, password):
        spec = {"clusterRef": {"name": cluster}, "userType": "ALLOYDB_BUILT_IN", "password": password}
        self._kubectl_apply("AlloyDBUser", namespace, name, spec)

    def backup(self, namespace, name, cluster):
        place = {"projectRef": {"external": self.sandbox.project}, "location": "europe-west1"}
        self._kubectl_apply("AlloyDBBackup", namespace, name, {**place, "clusterNameRef": {"name": cluster}})

    def shown(self, kind, namespace, name, **expected):
        """Waits until the API shows the object with these values."""

        def matches():
            detail = self.admin.json(f"resources/{kind}/{namespace}/{name}/")
            assert {key: detail[key] for key in expected} == expected
            return detail

        return eventually(matches)

    def carry_out(self, step, **env):
        """Runs a next step's command, as the page sets it apart, in a shell."""
        command, folder = (
            re.search(r": ((kubectl|pilothouse|echo) .*)", step, re.DOTALL)[1],
            self.sandbox.directory,
        )
        script = f'. {folder / "env"}\npilothouse() {{ {sys.executable} {MANAGE} "$@"; }}\n{command}'
        subprocess.run(
            ["bash", "-ec", script], check=True, cwd=folder, env={**os.environ, "HOME": str(folder), **env}
        )

    def _kubectl_apply(self, kind, namespace, name, spec):
        version = "alloydb.cnrm.cloud.google.com/v1beta1"
        document = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        self.sandbox.kubectl("apply", "-n", namespace, "-f", "-", stdin=json.dumps(document))


def secret_password(name):
    return {"valueFrom": {"secretKeyRef": {"name": name, "key": "password"}}}
