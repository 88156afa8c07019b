from reconcilers.eventing.types import Trigger
from reconcilers.kube.client import connect
from reconcilers.kube.core import ConfigMap, Namespace
from reconcilers.kube.objects import Key, Kind


async def test_a_missing_kind_is_told_from_a_missing_object(sandbox):
    absent = Key("default", "absent")
    unknown = [
        Kind("example.com", "v1", "Widget", "widgets"),
        Kind(Trigger.KIND.group, "v1", "Widget", "widgets"),
        Kind(Trigger.KIND.group, "v9", "Trigger", "triggers"),
        Kind("", "v1", "Widget", "widgets"),
    ]
    async with connect(str(sandbox.kubeconfig)) as client:
        assert await client.serves(Namespace.KIND, Key("", "default"))
        assert [await client.serves(each.KIND, absent) for each in (Trigger, ConfigMap)] == [True, True]
        assert [await client.serves(each, absent) for each in unknown] == [False] * 4
