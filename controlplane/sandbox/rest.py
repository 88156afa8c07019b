"""The calls that we make to Cloud Storage, Cloud Logging and Cloud Scheduler, as their discovery documents have them.

They share one port. Buckets and log sinks publish to the Pub/Sub emulator, and only where the topic's policy lets them.
"""

import itertools
import json
import re
import threading
import zlib
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ssl import SSLContext
from types import SimpleNamespace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from controlplane.sandbox.emulator import Code, Emulator, Refusal
from controlplane.sandbox.pubsub import PubSubEmulator
from reconcilers.api import timestamp

Json = dict[str, Any]

_STATUSES = {
    Code.INVALID_ARGUMENT: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.UNAVAILABLE: 503,
    Code.DEADLINE_EXCEEDED: 504,
}
_CHANGES = {"OBJECT_FINALIZE", "OBJECT_METADATA_UPDATE", "OBJECT_DELETE", "OBJECT_ARCHIVE"}
_NOTIFICATION_FIELDS = {"topic", "payload_format", "event_types", "object_name_prefix", "custom_attributes"}
_SINK_FIELDS = {"destination", "filter", "disabled", "exclusions", "description"}
_TOPIC = r"pubsub\.googleapis\.com/(projects/[^/]+/topics/[^/]+)"
_TERM = r'protoPayload\.(\w+|"@type")=("(?:[^"\\]|\\.)*")'
_MAX_OVERLAPPING, _MAX_SINKS = 10, 200
_LOCATIONS = ("europe-west1", "us-central1")


class Call(NamedTuple):
    body: Json
    query: dict[str, str]


class RestEmulator(Emulator):
    """Its methods have the names of the gRPC ones, such as `CreateSink`. Deny one by `pubsub.denied_permissions`."""

    def __init__(self, pubsub: PubSubEmulator) -> None:
        super().__init__()
        # By name. To change one is to stage drift.
        self.buckets: dict[str, Json] = {}
        self.notifications: dict[str, dict[str, Json]] = {}
        self.sinks: dict[str, Json] = {}
        self.jobs: dict[str, Json] = {}
        self._pubsub = pubsub
        self._serial = itertools.count(1)
        self._server: ThreadingHTTPServer | None = None
        bucket, project = "/storage/v1/b/([^/]+)", "/projects/([^/]+)"
        configs, sinks = f"{bucket}/notificationConfigs", f"/v2{project}/sinks"
        # By method: the request line, the permission and the handler.
        self._routes: dict[str, tuple[str, str, Callable[..., Json]]] = {
            "GetBucket": (f"GET {bucket}", "storage.buckets.get", lambda _, name: self._bucket(name)),
            "GetServiceAccount": (
                f"GET /storage/v1{project}/serviceAccount",
                "resourcemanager.projects.get",
                lambda _, number: {"kind": "storage#serviceAccount", "email_address": _agent(number)},
            ),
            "ListNotifications": (f"GET {configs}", "storage.buckets.get", self._list_notifications),
            "CreateNotification": (f"POST {configs}", "storage.buckets.update", self._create_notification),
            "DeleteNotification": (
                f"DELETE {configs}/([^/]+)",
                "storage.buckets.update",
                self._delete_notification,
            ),
            "GetSink": (f"GET {sinks}/([^/]+)", "logging.sinks.get", lambda _, *names: self._sink(*names)),
            "CreateSink": (f"POST {sinks}", "logging.sinks.create", self._create_sink),
            "UpdateSink": (f"PATCH {sinks}/([^/]+)", "logging.sinks.update", self._update_sink),
            "DeleteSink": (f"DELETE {sinks}/([^/]+)", "logging.sinks.delete", self._delete_sink),
            "ListLocations": (
                f"GET /v1{project}/locations",
                "cloudscheduler.locations.list",
                _list_locations,
            ),
            "ListJobs": (
                f"GET /v1{project}/locations/([^/]+)/jobs",
                "cloudscheduler.jobs.list",
                self._list_jobs,
            ),
        }
        self._handlers["rest"] = dict.fromkeys(self._routes)

    def start(self) -> None:
        self._server = self.listen(int(self.address.rpartition(":")[2]), self._check_permission)

    def stop(self) -> None:
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

    @property
    def running(self) -> bool:
        return self._server is not None

    def listen(
        self, port: int, check: Callable[[str, str], None], tls: SSLContext | None = None
    ) -> ThreadingHTTPServer:
        """`check` gets each call's permission and its Authorization header, and may raise Refusal."""
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                authorization = self.headers.get("Authorization", "")
                status, value = answer(self.command, self.path, body, lambda each: check(each, authorization))
                text = b"" if status == 204 else json.dumps(value).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json; charset=UTF-8")
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text)

            do_POST = do_PATCH = do_DELETE = do_GET

            def log_message(self, *_: Any) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        server.socket.listen(128)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        return server

    def create_bucket(self, name: str, project: str = "", **labels: str) -> None:
        number = _number(project or self._pubsub.project)
        with self.lock:
            self.notifications[name] = {}
            self.buckets[name] = {"kind": "storage#bucket", "id": name, "name": name, "projectNumber": number}
            self.buckets[name] |= {"labels": labels} if labels else {}

    def change_object(self, bucket: str, name: str, change: str = "OBJECT_FINALIZE") -> None:
        """As when a file lands in the bucket, or changes there."""
        with self.lock:
            generation, agent = str(next(self._serial)), _agent(self.buckets[bucket]["projectNumber"])
            data = {
                "kind": "storage#object",
                "id": f"{bucket}/{name}/{generation}",
                "name": name,
                "bucket": bucket,
            }
            for id, each in self.notifications[bucket].items():
                if change in each.get("event_types", _CHANGES) and name.startswith(
                    each.get("object_name_prefix", "")
                ):
                    attributes = {
                        "notificationConfig": f"projects/_/buckets/{bucket}/notificationConfigs/{id}",
                        "eventType": change,
                        "payloadFormat": each["payload_format"],
                        "bucketId": bucket,
                        "objectId": name,
                        "objectGeneration": generation,
                        "eventTime": timestamp(),
                    }
                    payload = json.dumps(data).encode() if each["payload_format"] == "JSON_API_V1" else b""
                    self._publish(each["topic"], f"serviceAccount:{agent}", payload, attributes)

    def audit(self, service: str, method: str, resource: str, project: str = "") -> Json:
        """Writes an entry to the project's log of admin activity, and returns it."""
        project = project or self._pubsub.project
        payload = {
            "@type": "type.googleapis.com/google.cloud.audit.AuditLog",
            "serviceName": service,
            "methodName": method,
            "resourceName": resource,
        }
        entry = {
            "insertId": f"entry-{next(self._serial)}",
            "logName": f"projects/{project}/logs/cloudaudit.googleapis.com%2Factivity",
            "protoPayload": payload,
            "timestamp": timestamp(),
        }
        with self.lock:
            for name, sink in self.sinks.items():
                terms = re.findall(_TERM, sink.get("filter", ""))
                matches = all(payload.get(field.strip('"')) == json.loads(value) for field, value in terms)
                if name.startswith(f"projects/{project}/") and matches and not sink.get("disabled"):
                    attributes = {"logging.googleapis.com/timestamp": str(entry["timestamp"])}
                    self._publish(
                        sink["destination"], sink["writerIdentity"], json.dumps(entry).encode(), attributes
                    )
        return entry

    def _publish(self, destination: str, member: str, data: bytes, attributes: dict[str, str]) -> None:
        with self._pubsub.lock:
            if (topic := re.search(_TOPIC, destination)) and self._pubsub.may_publish(topic[1], member):
                self._pubsub.publish(topic[1], data, attributes)

    def _check_permission(self, permission: str, _: str) -> None:
        if permission in self._pubsub.denied_permissions:
            raise Refusal(Code.PERMISSION_DENIED, "The caller does not have permission")

    def _answer(self, verb: str, target: str, body: bytes, check: Callable[[str], None]) -> tuple[int, Json]:
        url = urlsplit(target)
        storage = url.path.startswith("/storage/")
        try:
            for method, (line, permission, handler) in self._routes.items():
                if found := re.fullmatch(line, f"{verb} {url.path}"):
                    call = Call(json.loads(body or b"{}"), dict(parse_qsl(url.query)))
                    subject = self.admit(
                        method, SimpleNamespace(name=f"{url.path}/{call.body.get('name', '')}")
                    )
                    check(permission)
                    with self.lock:
                        answer = json.loads(json.dumps(handler(call, *map(unquote, found.groups()))))
                    self.suffer(method, subject, after=True)
                    return 204 if storage and verb == "DELETE" else 200, answer
            raise Refusal(Code.NOT_FOUND, "Not Found")
        except Refusal as refusal:
            status = _STATUSES.get(refusal.code, 500)
            named = {} if storage else {"status": refusal.code.name}
            return status, {"error": {"code": status, "message": str(refusal), **named}}

    def _bucket(self, name: str) -> Json:
        if name not in self.buckets:
            raise Refusal(Code.NOT_FOUND, "The specified bucket does not exist.")
        return self.buckets[name]

    def _list_notifications(self, _: Call, bucket: str) -> Json:
        found = list(self.notifications[self._bucket(bucket)["name"]].values())
        return {"kind": "storage#notifications", **({"items": found} if found else {})}

    def _create_notification(self, call: Call, bucket: str) -> Json:
        agent, new = _agent(self._bucket(bucket)["projectNumber"]), call.body
        topic, changes = (
            re.fullmatch(f"//{_TOPIC}", new.get("topic", "")),
            set(new.get("event_types") or _CHANGES),
        )
        if not (topic and new.get("payload_format") in ("JSON_API_V1", "NONE") and changes <= _CHANGES):
            raise Refusal(Code.INVALID_ARGUMENT, "Invalid topic, payload format or event type.")
        if not self._pubsub.may_publish(topic[1], f"serviceAccount:{agent}"):
            message = f"The service account '{agent}' may not publish to '{topic[0]}', or that topic does not exist."
            raise Refusal(Code.PERMISSION_DENIED, message)
        prefix, others = new.get("object_name_prefix", ""), self.notifications[bucket].values()
        overlapping = [
            each
            for each in others
            if changes.intersection(each.get("event_types", _CHANGES))
            and (prefix.startswith(theirs := each.get("object_name_prefix", "")) or theirs.startswith(prefix))
        ]
        if len(overlapping) >= _MAX_OVERLAPPING:
            raise Refusal(Code.INVALID_ARGUMENT, "Too many overlapping notifications. The maximum is 10.")
        id = str(next(self._serial))
        # Like the service, it drops the fields that it does not know.
        known = {name: value for name, value in new.items() if value and name in _NOTIFICATION_FIELDS}
        self.notifications[bucket][id] = {"kind": "storage#notification", "id": id, "etag": id, **known}
        return self.notifications[bucket][id]

    def _delete_notification(self, _: Call, bucket: str, id: str) -> Json:
        if self.notifications[self._bucket(bucket)["name"]].pop(id, None) is None:
            raise Refusal(Code.NOT_FOUND, "The requested resource was not found.")
        return {}

    def _sink(self, project: str, id: str) -> Json:
        if (sink := self.sinks.get(f"projects/{project}/sinks/{id}")) is None:
            raise Refusal(Code.NOT_FOUND, f"Sink {id} does not exist")
        return sink

    def _create_sink(self, call: Call, project: str) -> Json:
        id, parent = call.body.get("name", ""), f"projects/{project}/sinks/"
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", id, re.ASCII):
            raise Refusal(Code.INVALID_ARGUMENT, "A sink's name has up to 100 letters, digits, _, - and .")
        if parent + id in self.sinks:
            raise Refusal(Code.ALREADY_EXISTS, f"Sink {id} already exists")
        if sum(each.startswith(parent) for each in self.sinks) >= _MAX_SINKS:
            raise Refusal(Code.RESOURCE_EXHAUSTED, f"A project can have {_MAX_SINKS} sinks.")
        unique = call.query.get("uniqueWriterIdentity") == "true"
        writer = f"service-{_number(project)}@gcp-sa-logging.iam" if unique else "cloud-logs@system"
        identity = {"writerIdentity": f"serviceAccount:{writer}.gserviceaccount.com"}
        self.sinks[parent + id] = _checked_sink(call.body) | identity
        return self.sinks[parent + id]

    def _update_sink(self, call: Call, project: str, id: str) -> Json:
        sink, mask = self._sink(project, id), set(call.query.get("updateMask", "").split(","))
        if call.query.get("uniqueWriterIdentity") != "true" or not mask <= _SINK_FIELDS:
            raise Refusal(
                Code.INVALID_ARGUMENT, "The mask is wrong, or the sink would lose its writer identity."
            )
        changed = _checked_sink(sink | {name: call.body.get(name) for name in mask})
        self.sinks[f"projects/{project}/sinks/{id}"] = changed
        return changed

    def _delete_sink(self, _: Call, project: str, id: str) -> Json:
        self._sink(project, id)
        del self.sinks[f"projects/{project}/sinks/{id}"]
        return {}

    def _list_jobs(self, call: Call, project: str, location: str) -> Json:
        """One a page, as the service may give fewer than it has."""
        parent, after = f"projects/{project}/locations/{location}/", call.query.get("pageToken", "")
        names = sorted(each for each in self.jobs if each.startswith(parent) and each > after)
        return (
            {"jobs": [{"name": names[0], **self.jobs[names[0]]}], "nextPageToken": names[0]} if names else {}
        )


def _list_locations(_: Call, project: str) -> Json:
    return {
        "locations": [{"name": f"projects/{project}/locations/{id}", "locationId": id} for id in _LOCATIONS]
    }


def _checked_sink(sink: Json) -> Json:
    """Of filters, it knows only comparisons within `protoPayload`, joined by AND."""
    if unknown := sink.keys() - _SINK_FIELDS - {"name", "writerIdentity"}:
        raise Refusal(Code.INVALID_ARGUMENT, f'Invalid JSON payload received. Unknown name "{min(unknown)}".')
    if not re.fullmatch(_TOPIC, sink.get("destination") or ""):
        raise Refusal(Code.INVALID_ARGUMENT, "The destination is not valid.")
    if not re.fullmatch(f"({_TERM}( AND {_TERM})*)?", sink.get("filter") or ""):
        raise Refusal(Code.INVALID_ARGUMENT, "Unparseable filter.")
    return {name: value for name, value in sink.items() if value}


def _number(project: str) -> str:
    return str(zlib.crc32(project.encode()))


def _agent(number: str) -> str:
    return f"service-{number}@gs-project-accounts.iam.gserviceaccount.com"
