"""The demo is a list of parts. To show a new feature, write a part in a file of its own and list it here."""

from controlplane.sandbox.demo import (
    bucket,
    domains,
    examples,
    faults,
    oauth,
    processes,
    shop,
    warehouse,
    webhook,
)
from controlplane.sandbox.demo.stage import Part, Stage

# Run in this order. A part that adds to `stage.flags`, `stage.env` or `stage.adapters` goes before their user.
PARTS: list[Part] = [
    shop.subscribers,
    oauth.serve,
    processes.start,
    webhook.start,
    domains.gateway,
    bucket.announce_files,
    examples.apply,
    faults.apply,
    warehouse.feed,
    shop.trickle,
    processes.sign_in,
]

__all__ = ["PARTS", "Stage"]
