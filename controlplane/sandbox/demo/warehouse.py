"""A second team takes the shop's paid orders under an EventPolicy. Its subscriber checks each delivery's token."""

from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

from controlplane.sandbox.api import Api, Document
from controlplane.sandbox.demo.stage import Stage
from reconcilers.eventing.policies.types import subject_of
from reconcilers.eventing.types import SENDER_ACCOUNT

_AUDIENCE = "picking.warehouse"


def _is_from_our_trigger(api: Api, token: str) -> bool:
    review = {"spec": {"token": token, "audiences": [_AUDIENCE]}}
    status = api.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)["status"]
    return bool(status.get("user", {}).get("username") == subject_of("warehouse", SENDER_ACCOUNT))


def feed(stage: Stage) -> None:
    class Picking(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            self.send_response(204 if token and _is_from_our_trigger(stage.sandbox.api, token) else 401)
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            pass

    addresses = {"picking": stage.serve(Picking), "to-warehouse": stage.sandbox.broker_address}

    def point_at_loopback(document: Document) -> None:
        if address := addresses.get(document["metadata"]["name"]):
            subscriber = document["spec"]["subscriber"]
            subscriber["uri"] = f"http://{address}{urlsplit(subscriber['uri']).path}"

    stage.adapters.append(point_at_loopback)
    stage.apply(Path(__file__).with_suffix(".yaml"))
    stage.notes.append(
        "The namespace warehouse takes paid orders under an EventPolicy, and its subscriber checks tokens."
    )
