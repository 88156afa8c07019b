"""What we assume of Google's services, checked through our own clients.

Under pytest the target is the emulators. Only `tests.contract.verify` can put a real project in their place.
"""

import asyncio

import pytest

from controlplane.sandbox.alloydb import AlloyDBEmulator
from controlplane.sandbox.monitoring import MonitoringEmulator
from controlplane.sandbox.pubsub import PubSubEmulator
from controlplane.sandbox.rest import RestEmulator
from reconcilers.api import Settings
from reconcilers.cloud.pubsub import open_pubsub
from tests.contract.cleaning import clean_up
from tests.contract.queues import Queues
from tests.contract.target import TARGET, UNUSED_API, Target


@pytest.fixture(scope="module")
def target(pytestconfig):
    if TARGET in pytestconfig.stash:
        yield pytestconfig.stash[TARGET]
        return
    pubsub = PubSubEmulator("contract")
    MonitoringEmulator(pubsub)
    pubsub.disabled_apis.add(UNUSED_API)
    with pubsub, AlloyDBEmulator() as alloydb, RestEmulator(pubsub) as rest:
        rest.create_bucket("files")
        rest.jobs["projects/contract/locations/us-central1/jobs/nightly"] = {}
        alloydb.operations.seconds = 0.02
        hosts = {
            "PUBSUB_EMULATOR_HOST": pubsub.address,
            "ALLOYDB_EMULATOR_HOST": alloydb.address,
            "PILOTHOUSE_REST_EMULATOR_HOST": rest.address,
        }
        network = "projects/contract/global/networks/default"
        emulated = Target(
            Settings(hosts, "contract"),
            network,
            bucket="files",
            seconds=60,
            long_seconds=60,
            hold=alloydb.hold,
        )
        yield emulated
        assert asyncio.run(clean_up(emulated, print)) == []
        assert not (pubsub.topics or pubsub.subscriptions or alloydb.resources)
        assert not (rest.sinks or rest.notifications["files"])


@pytest.fixture
async def queues(target):
    async with open_pubsub(target.settings) as pubsub:
        yield Queues(target, pubsub)
