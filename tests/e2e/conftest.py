from dataclasses import replace

import pytest


@pytest.fixture
def no_repeats(rig):
    """For a test that counts many deliveries: any that comes twice is then our own doing."""
    with rig.pubsub.behaving(
        replace(rig.pubsub.unkindness, again_while_held=0, again_after_ack=0, again_at_close=0)
    ):
        yield
