"""A small synchronous client of the API server, on plain dictionaries, for tests, benchmarks and the demo."""

import http.client
import select
import ssl
from collections import deque
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from controlplane.sandbox.waiting import eventually
from reconcilers.kube.errors import NotFound, Unreachable, api_error

Document = dict[str, Any]
Documents = list[Document]

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_MERGE = "application/merge-patch+json"


class Api:
    """Safe to share between threads. A `kind` is `Trigger`, `triggers` or `triggers.eventing.knative.dev`.

    Refusals are raised as the errors of `reconcilers.kube.errors`.
    """

    def __init__(self, port: int, authority: Path, token: str) -> None:
        self._port = port
        self._tls = ssl.create_default_context(cafile=authority)
        self._token = token
        self._idle: deque[http.client.HTTPSConnection] = deque()
        self._resources: dict[str, tuple[str, str, bool]] = {}

    def apply(self, document: Document, manager: str = "sandbox", subresource: str = "") -> Document:
        """Server-side apply, with force."""
        path = self._path_of(document, document["metadata"]["name"], subresource)
        query = urlencode({"fieldManager": manager, "force": "true"})
        return self.request("PATCH", f"{path}?{query}", document, "application/apply-patch+yaml")

    def create(self, document: Document) -> Document:
        return self.request("POST", self._path_of(document), document)

    def get(self, kind: str, name: str, namespace: str = "") -> Document | None:
        try:
            return self.request("GET", self.path(kind, name, namespace))
        except NotFound:
            return None

    def list(self, kind: str, namespace: str = "", **query: str) -> Documents:
        items: Documents = self.request("GET", f"{self.path(kind, '', namespace)}?{urlencode(query)}")[
            "items"
        ]
        return items

    def patch(self, kind: str, name: str, namespace: str, patch: Document) -> Document:
        """A JSON merge patch."""
        return self.request("PATCH", self.path(kind, name, namespace), patch, _MERGE)

    def patch_status(self, kind: str, name: str, namespace: str, status: Document) -> Document:
        return self.request("PATCH", self.path(kind, name, namespace, "status"), {"status": status}, _MERGE)

    def delete(self, kind: str, name: str, namespace: str = "") -> bool:
        """False if it was not there. Does not wait for finalizers."""
        try:
            self.request("DELETE", self.path(kind, name, namespace))
        except NotFound:
            return False
        return True

    def condition(self, kind: str, name: str, namespace: str = "", type: str = "Ready") -> Document:
        """Empty if there is no such object or condition."""
        conditions = (self.get(kind, name, namespace) or {}).get("status", {}).get("conditions") or []
        return next((each for each in conditions if each["type"] == type), {})

    def wait(
        self,
        kind: str,
        name: str,
        namespace: str = "",
        type: str = "Ready",
        status: str = "True",
        reason: str | None = None,
        timeout: float = 60,
    ) -> Document:
        """Wait for a condition, as of the object's current generation, and return the object."""

        def reached() -> Document:
            found = self.get(kind, name, namespace) or {}
            state = found.get("status", {})
            condition: Document = next((c for c in state.get("conditions") or [] if c["type"] == type), {})
            assert condition.get("status") == status and reason in (None, condition.get("reason")), state
            generation = found["metadata"].get("generation")
            assert state.get("observedGeneration", generation) == generation, state
            return found

        return eventually(reached, timeout, f"{kind} {name} is not {type}={status}")

    def metrics(self) -> str:
        return self.raw("GET", "/metrics", accept="text/plain").decode()

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> Document:
        answer: Document = msgspec.json.decode(self.raw(method, path, body, content_type))
        return answer

    def raw(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> bytes:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type, "Accept": accept}
        connection = self._connection()
        try:
            connection.request(method, path, None if body is None else msgspec.json.encode(body), headers)
            response = connection.getresponse()
            answer = response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise Unreachable(0, f"the sandbox's API server does not answer: {error}") from error
        self._idle.append(connection)
        if response.status >= 400:
            failure = msgspec.json.decode(answer) if answer.startswith(b"{") else {"message": answer.decode()}
            raise api_error(response.status, failure.get("message", ""), failure.get("reason", ""))
        return answer

    def path(self, kind: str, name: str = "", namespace: str = "", subresource: str = "") -> str:
        key = kind.lower()
        if key not in self._resources:  # a new CRD takes a moment to show
            eventually(lambda: key in self._discover(), 15, f"the API server does not serve {kind}")
        prefix, plural, namespaced = self._resources[key]
        scope = f"namespaces/{namespace}" if namespaced and namespace else ""
        return "/".join(filter(None, [prefix, scope, plural, quote(name), subresource]))

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _path_of(self, document: Document, name: str = "", subresource: str = "") -> str:
        kind = f"{document['apiVersion']}/{document['kind']}"
        return self.path(kind, name, document["metadata"].get("namespace", "default"), subresource)

    def _connection(self) -> http.client.HTTPSConnection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return http.client.HTTPSConnection("127.0.0.1", self._port, timeout=60, context=self._tls)
            if connection.sock:
                closed_by_server = select.poll()
                closed_by_server.register(connection.sock, select.POLLIN)
                if not closed_by_server.poll(0):
                    return connection
            connection.close()

    def _discover(self) -> dict[str, tuple[str, str, bool]]:
        for root in ("/api", "/apis"):
            for group in msgspec.json.decode(self.raw("GET", root, accept=_DISCOVERY))["items"]:
                name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    api_version = f"{name}/{version['version']}".lstrip("/")
                    for resource in version.get("resources", []):
                        plural = resource["resource"]
                        kind = resource.get("responseKind", {}).get("kind", "").lower()
                        entry = (f"{root}/{api_version}", plural, resource["scope"] == "Namespaced")
                        for key in (kind, plural, f"{plural}.{name}", f"{api_version}/{kind}"):
                            self._resources.setdefault(key, entry)
        return self._resources
