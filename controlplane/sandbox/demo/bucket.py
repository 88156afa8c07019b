"""Stands in for a bucket that announces each new file on the topic `invoices`."""

import itertools
import json
import threading

from controlplane.sandbox.demo.stage import Stage

_TOPIC = "invoices"
_SECONDS_BETWEEN_FILES = 2


def announce_files(stage: Stage) -> None:
    pubsub, stop = stage.sandbox.pubsub, threading.Event()

    def announce() -> None:
        for number in itertools.count(1):
            if stop.wait(_SECONDS_BETWEEN_FILES):
                return
            name = f"invoice-{number}.pdf"
            attributes = {"eventType": "OBJECT_FINALIZE", "bucketId": "shop-invoices", "objectId": name}
            pubsub.publish(_TOPIC, json.dumps({"bucket": "shop-invoices", "name": name}).encode(), attributes)

    pubsub.create_topic(_TOPIC, labels={"pilothouse-namespace": "shop"})
    threading.Thread(target=announce, daemon=True).start()
    stage.stack.callback(stop.set)
