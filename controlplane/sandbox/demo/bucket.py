"""Gives the shop what its sources watch, and puts a file in its bucket every few seconds."""

import itertools
import threading

from controlplane.sandbox.demo.stage import Stage

_BUCKET = "shop-invoices"
_SECONDS_BETWEEN_FILES = 2


def announce_files(stage: Stage) -> None:
    sandbox, stop, given = stage.sandbox, threading.Event(), {"pilothouse-namespace": stage.namespace}

    def upload() -> None:
        for number in itertools.count(1):
            if stop.wait(_SECONDS_BETWEEN_FILES):
                return
            sandbox.rest.change_object(_BUCKET, f"invoice-{number}.pdf")

    sandbox.rest.create_bucket(_BUCKET, "", **given)
    for topic in ("payments", "cloud-builds"):
        sandbox.pubsub.create_topic(topic, labels=given)
    rule = {"namespaces": [stage.namespace], "services": ["storage.googleapis.com"]}
    sandbox.api.patch("ControlPlane", "cluster", "", {"spec": {"sources": {"allowedAuditLogs": [rule]}}})
    threading.Thread(target=upload, daemon=True).start()
    stage.stack.callback(stop.set)
