"""From each release to today's image by the steps in CHANGELOG.md, while events flow."""

import copy
import http.client
import itertools
import json
import os
import shlex
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest

from controlplane.sandbox.waiting import eventually
from tests.dataplane.rig import Subscribers, event_headers
from tests.e2e.pods import APPLY, ROOT, Container, install_wheel, publish_tokens
from tests.e2e.test_install import CLASS, eventing
from tests.production.image import ImageContainer
from tests.production.installing import install, manifests
from tests.production.rollout import Rollout
from tests.releases import FIRST_RELEASE, LAST_RELEASE, files_of

DATABASES = [
    ("AlloyDBCluster", "orders"),
    ("AlloyDBInstance", "orders-primary"),
    ("AlloyDBInstance", "orders-reports"),
]
# `flaky` refuses each event once. `down` refuses one event in 50 until the upgrade is over.
TRIGGERS = ("steady", "flaky", "down")
OBJECTS = [("Broker", "orders"), *(("Trigger", each) for each in TRIGGERS), *DATABASES]
STRANGER = "127.0.0.9"


class Senders:
    """Four senders that never try again. Two are in another namespace's pod, which today's default refuses."""

    def __init__(self, address):
        self.accepted, self.refused = [], []
        self._address, self._ids, self._stop = urlsplit(address), itertools.count(), threading.Event()
        self._threads = [
            threading.Thread(target=self._send, args=(each,)) for each in ("127.0.0.1", STRANGER) * 2
        ]

    def __enter__(self):
        for each in self._threads:
            each.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for each in self._threads:
            each.join()

    def wait_for_more(self):
        enough = len(self.accepted) + 200
        eventually(lambda: len(self.accepted) >= enough, message=f"refused: {self.refused[:3]}")

    def _send(self, source):
        while not self._stop.wait(0.03):
            id = str(next(self._ids))
            ingress = http.client.HTTPConnection(self._address.netloc, timeout=60, source_address=(source, 0))
            try:
                with closing(ingress):
                    ingress.request("POST", self._address.path, id.encode(), event_headers(id))
                    answer = ingress.getresponse().status
            except (OSError, http.client.HTTPException) as error:
                answer = error
            if answer == 202:
                self.accepted.append(id)
            else:
                self.refused.append((id, answer))


def doctor(sandbox, *flags):
    """The findings that are not well."""
    argv = [sys.executable, "manage.py", "doctor", "-o", "json", *flags]
    done = subprocess.run(argv, cwd=ROOT, env=os.environ | sandbox.env, stdout=subprocess.PIPE)
    return [each for each in json.loads(done.stdout)["findings"] if each["result"] in ("failed", "warning")]


def add_the_strangers_pod(api):
    metadata = {"name": "stranger", "namespace": "default"}
    api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    spec = {"serviceAccountName": "stranger", "containers": [{"name": "main", "image": "none"}]}
    api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    api.patch_status("Pod", "stranger", "default", {"phase": "Running", "podIPs": [{"ip": STRANGER}]})


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("release", [FIRST_RELEASE, LAST_RELEASE])
def test_a_rolling_upgrade_under_load_loses_no_event_or_sender_and_changes_no_database(
    release, image, new_sandbox, tmp_path
):
    sandbox = new_sandbox(crds=False, controller_manager=True)
    api, cloud = sandbox.api, sandbox.alloydb
    taken, tries, over = {each: set() for each in TRIGGERS}, Counter(), threading.Event()
    refuses = {
        "steady": lambda id: False,
        "flaky": lambda id: tries.update([id]) or tries[id] == 1,
        "down": lambda id: int(id) % 50 == 0 and not over.is_set(),
    }

    def answer(name):
        return lambda got: 503 if refuses[name](got.id) else taken[name].add(got.body.decode()) or 202

    def databases():
        changes = sum(
            cloud.count(f"{verb}*") for verb in ("Create", "Update", "Delete", "Restore", "Promote")
        )
        return changes, copy.deepcopy(cloud.resources)

    def edit_through_the_webhook(step):
        api.patch("Trigger", "steady", "shop", {"spec": {"delivery": {"retry": 100 + step}}})
        api.wait("Trigger", "steady", "shop", timeout=120)

    with ExitStack() as stack:
        stack.enter_context(publish_tokens(sandbox))
        subscribers, rollout = stack.enter_context(Subscribers()), Rollout(sandbox, stack)
        install(sandbox, f"example.com/pilothouse:{release}", source=files_of(release))
        old = install_wheel(tmp_path, files_of(release))
        for _ in range(2):
            rollout.add_pods(Container, old)
        sandbox.create_namespace("shop")
        add_the_strangers_pod(api)
        sandbox.kubectl("apply", "-n", "shop", "-f", files_of(release) / "examples" / "alloydb")
        api.apply(eventing("Broker", "orders", {}, annotations={CLASS: "googlecloud"}))
        for name in TRIGGERS:
            subscribers.answers[name] = answer(name)
            spec = {
                "broker": "orders",
                "subscriber": {"uri": subscribers.url(name)},
                "delivery": {"retry": 1000, "backoffPolicy": "linear", "backoffDelay": "PT0.5S"},
            }
            api.apply(eventing("Trigger", name, spec))
        for each in OBJECTS:
            api.wait(*each, "shop", timeout=120)
        before, queues = databases(), set(sandbox.pubsub.subscriptions)

        with Senders(api.get("Broker", "orders", "shop")["status"]["address"]["url"]) as senders:
            senders.wait_for_more()
            sandbox.kubectl(*APPLY, "-f-", stdin=manifests("--crds"))
            (patch,) = (
                each["fix"] for each in doctor(sandbox, "--checks=upgrade") if "kubectl patch" in each["fix"]
            )
            sandbox.kubectl(*shlex.split(patch)[1:])
            install(sandbox, "example.com/pilothouse:new")
            # Each Deployment has maxSurge 1 and maxUnavailable 0.
            for step in (0, 2):
                rollout.add_pods(ImageContainer, image)
                edit_through_the_webhook(step)
                senders.wait_for_more()
                assert rollout.remove_oldest_pods() == [0] * 4
                edit_through_the_webhook(step + 1)
                senders.wait_for_more()
        over.set()
        # The changelog's step for after the rollout.
        sandbox.kubectl("delete", "secret", "pilothouse-web-token", "-n", sandbox.namespace)

        assert senders.refused == []
        for name in TRIGGERS:
            eventually(lambda name=name: taken[name] >= set(senders.accepted), 180, f"{name} has every event")
        # Only the new manager can have made this pass.
        asked = {"metadata": {"annotations": {"pilothouse.dev/reconcile-requested-at": "now"}}}
        for kind, name in DATABASES:
            reads = cloud.count("Get*", name)
            api.patch(kind, name, "shop", asked)
            eventually(lambda name=name, reads=reads: cloud.count("Get*", name) > reads)
        for each in OBJECTS:
            api.wait(*each, "shop")
        (only_warning,) = doctor(sandbox)
        assert "default:stranger only because of allow-all" in only_warning["message"]
        assert databases() == before
        assert queues <= set(sandbox.pubsub.subscriptions)
        # The manager looks into queues through snapshots and cursors, which it then deletes.
        deletes = [each for each in sandbox.pubsub.history.copy() if each[0].startswith("Delete")]
        assert [each for each in deletes if "/cre-cur_" not in each[1]] == []
