"""A steady trickle of orders, and stand-ins on loopback for the Services that subscribe to them."""

import http.client
import itertools
import json
import random
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler
from typing import ClassVar

from controlplane.sandbox.api import Document
from controlplane.sandbox.demo.stage import Stage

_ORDERS_A_SECOND = 4
# The first few events are refunds, which end as dead letters.
_REFUNDS = 5
# Billing is down for the last seconds of each cycle, for longer than some events' retries last.
_CYCLE_SECONDS, _OUTAGE_SECONDS = 25, 5


class _Subscriber(BaseHTTPRequestHandler):
    refunds_seen: ClassVar[set[str]] = set()

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(random.uniform(0.002, 0.04))
        if self.path.startswith("/refunds") and self.headers["ce-id"] not in self.refunds_seen:
            self.refunds_seen.add(self.headers["ce-id"])
            self.send_response(400)
            self.end_headers()
            self.wfile.write(b"The ledger does not know this order yet.")
            return
        if not self.path.startswith("/billing"):
            self.send_response(204)
        elif time.monotonic() % _CYCLE_SECONDS > _CYCLE_SECONDS - _OUTAGE_SECONDS:
            self.send_response(503)
        else:
            self.send_response(200)
            for name in ("ce-specversion", "ce-id", "ce-region"):
                self.send_header(name, self.headers.get(name, "none"))
            self.send_header("ce-source", "/billing")
            self.send_header("ce-type", "com.example.order.paid")
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


def subscribers(stage: Stage) -> None:
    address = stage.serve(_Subscriber)

    def point_at_loopback(document: Document) -> None:
        """The sandbox has no pods and no cluster DNS."""
        spec = document.get("spec", {}) if document["kind"] in ("Broker", "Trigger") else {}
        for destination in (spec.get("subscriber", {}), spec.get("delivery", {}).get("deadLetterSink", {})):
            if destination.get("ref", {}).get("kind") == "Service":
                path = destination.pop("ref")["name"] + destination.get("uri", "")
                destination["uri"] = f"http://{address}/{path}"
        for subscriber in document["spec"]["subscribers"] if document["kind"] == "Channel" else ():
            subscriber["subscriberUri"] = f"http://{address}/{subscriber['uid']}"

    stage.adapters.append(point_at_loopback)


def trickle(stage: Stage) -> None:
    api = stage.sandbox.api
    stage.commands["runbroker"].wait_for("listening")
    stage.commands["runcontrollers"].wait_until(
        lambda: all(
            api.condition("Trigger", name, stage.namespace).get("status") == "True"
            for name in ("billing", "refunds")
        ),
        "the Triggers were Ready",
    )
    stop = threading.Event()
    address, path = stage.sandbox.broker_address, f"/{stage.namespace}/orders"
    threading.Thread(target=_send_orders, args=(address, path, stop), daemon=True).start()
    stage.stack.callback(stop.set)
    stage.notes.append(
        f"Orders flow through the Broker at http://{address}{path}, and billing fails now and then."
    )


def _send_orders(address: str, path: str, stop: threading.Event) -> None:
    for number in itertools.count(1):
        if stop.wait(random.expovariate(_ORDERS_A_SECOND)):
            return
        amount = random.randrange(5, 500)
        kind = "refunded" if number <= _REFUNDS else "placed"
        headers = {
            "Content-Type": "application/json",
            "ce-specversion": "1.0",
            "ce-id": f"order-{number}",
            "ce-source": "/checkout",
            "ce-type": f"com.example.order.{kind}",
            "ce-region": random.choice(["north", "south", "online"]),
            "ce-amount": str(amount),
        }
        connection = http.client.HTTPConnection(address, timeout=10)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request("POST", path, json.dumps({"order": number, "amount": amount}), headers)
            connection.getresponse().read()
