"""Where a namespace may deliver, as its Triggers and the targets-config show it. Nothing is dialled."""

import shlex
from contextlib import suppress

import pytest

from controlplane.sandbox.sandbox import KubectlFailed
from controlplane.sandbox.waiting import eventually
from reconcilers.eventing.targets.addresses import ANYWHERE
from tests.reconcilers.eventing.cluster import Eventing

NOT_ALLOWED = {"status": "False", "reason": "DestinationNotAllowed"}


@pytest.fixture(scope="module")
def e(sandbox, module_manage):
    e = Eventing(sandbox, sandbox.create_namespace("reach"), module_manage).start(PILOTHOUSE_BROKER_URL="")
    sandbox.create_namespace("reach-other")
    e.broker()
    yield e
    e.api.patch("ControlPlane", "cluster", "", {"spec": {"eventing": None}})


def service(e, name, namespace="reach", **spec):
    metadata = {"name": name, "namespace": namespace}
    return e.api.apply(
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata,
            "spec": {"ports": [{"port": 80}], **spec},
        }
    )


def endpoints(e, name, address, **labels):
    metadata = {"name": name, "namespace": "reach", "labels": {"kubernetes.io/service-name": name, **labels}}
    fields = {"metadata": metadata, "addressType": "IPv4", "endpoints": [{"addresses": [address]}]}
    e.api.apply({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", **fields})


def to_service(e, name):
    e.trigger(name, subscriber={"ref": {"apiVersion": "v1", "kind": "Service", "name": name}})


def routed(e, name):
    e.wait("Trigger", name)
    return e.entry().targets[name]


@pytest.mark.parametrize("host", ["own.reach", "own.reach.svc", "OWN.reach.svc.cluster.local."])
def test_a_service_of_the_namespace_is_reached_at_its_own_address_alone(e, host):
    address = service(e, "own")["spec"]["clusterIP"]
    e.trigger(name := f"own-{len(host)}", subscriber={"uri": f"http://{host}/"})
    assert routed(e, name).networks == (address,)


def test_a_headless_service_is_reached_at_its_pods(e):
    service(e, "headless", clusterIP="None")
    endpoints(
        e,
        "headless",
        "10.8.0.5",
        **{"endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"},
    )
    to_service(e, "headless")
    assert routed(e, "headless").networks == ("10.8.0.5",)


def test_a_name_outside_the_cluster_may_lead_only_to_a_public_address(e):
    e.trigger("outside", subscriber={"uri": "https://hooks.invalid/"})
    assert routed(e, "outside").networks == ()


def test_any_spelling_of_our_service_is_the_broker_itself(e):
    e.trigger("spelt", subscriber={"uri": "http://pilothouse-broker.reach:80/reach/default/?a"})
    assert routed(e, "spelt").address == e.entry().address
    assert e.get("Trigger", "spelt")["status"]["auth"] == {"serviceAccountName": "pilothouse-sender"}


@pytest.mark.parametrize(
    ("name", "uri", "words"),
    [
        ("short", "http://pilothouse-manager/", "write pilothouse-manager.reach.svc"),
        ("never", "http://[::ffff:169.254.0.9]/", "never sent there"),
    ],
)
def test_what_no_grant_would_mend_says_what_to_write(e, name, uri, words):
    e.trigger(name, subscriber={"uri": uri})
    e.wait("Trigger", name, **NOT_ALLOWED)
    assert words in e.condition("Trigger", name)["message"]


def test_each_way_into_another_namespace_waits_until_the_printed_grant_is_applied(e):
    service(e, "victim", "reach-other")
    service(e, "alias", type="ExternalName", externalName="victim2.reach-other.svc.cluster.local")
    service(e, "by-hand")
    endpoints(e, "by-hand", "10.8.0.9")
    e.trigger("by-name", subscriber={"uri": "http://victim.reach-other.svc.cluster.local/"})
    e.trigger("by-address", subscriber={"uri": "http://10.9.0.1/"})
    e.trigger("by-sink", delivery={"deadLetterSink": {"uri": "http://10.9.0.2/"}})
    to_service(e, "alias")
    to_service(e, "by-hand")
    names = ["by-name", "alias", "by-hand", "by-sink", "by-address"]
    for name in names:
        e.wait("Trigger", name, **NOT_ALLOWED)
        target = e.entry().targets[name]
        assert (target.ready, target.retry_queue.ready) == (False, True)
    doctor = e.sandbox.run("doctor", "--checks=upgrade")
    doctor.wait()
    assert [name for name in names if f"Trigger reach/{name} holds its events" not in doctor.log] == []
    assert "victim.reach-other.svc.cluster.local" in doctor.log.rpartition("kubectl patch")[2]

    def grant(name):
        command = e.condition("Trigger", name)["message"].partition("kubectl ")[2]
        with suppress(KubectlFailed):  # the message may be from before the last grant
            return e.sandbox.kubectl(*shlex.split(command))
        return None

    for name in names:
        e.wait("Trigger", name, **NOT_ALLOWED)
        eventually(lambda name=name: grant(name))
        e.wait("Trigger", name)
    assert routed(e, "by-name").networks == ANYWHERE
    assert set(routed(e, "by-address").networks) == {"10.9.0.1", "10.9.0.2"}
