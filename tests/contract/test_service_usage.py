from controlplane.doctor.google import disabled_apis
from tests.contract.target import UNUSED_API


def test_state_of_a_service_tells_an_enabled_api_from_a_disabled_one(target):
    assert disabled_apis(target.settings, ["pubsub.googleapis.com", UNUSED_API]) == [UNUSED_API]
