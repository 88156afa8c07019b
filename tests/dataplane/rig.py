"""A namespace with a real manager, `runbroker` replicas, and subscribers on loopback."""

import asyncio
import http.client
import inspect
import secrets
import threading
import time
import urllib.request
from collections import defaultdict, deque
from contextlib import closing, contextmanager
from typing import NamedTuple

from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from controlplane.sandbox.waiting import eventually
from tests.reconcilers.eventing.cluster import Eventing, queue_id

QUICK_HEALTH = "reports.window_seconds=3,reports.seconds=1"


class Received(NamedTuple):
    headers: dict
    body: bytes
    time: float

    @property
    def id(self):
        return self.headers.get("ce-id")


class Subscribers:
    """Each path records what it gets. `answers[path]` is a status, or a function of what was received."""

    def __init__(self, tls=None):
        self.received = defaultdict(list)
        self.answers, self.chains = {}, deque(maxlen=100)
        self._tls = tls
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def url(self, path):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}/{path}"

    async def _start(self):
        app = web.Application(client_max_size=20_000_000)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls, backlog=2048).start()
        self.port = self._runner.addresses[0][1]

    async def _handle(self, request):
        path = request.match_info["path"]
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.chains.append(headers.pop("pilothouse-chain", None))
        got = Received(headers, await request.read(), time.monotonic())
        self.received[path].append(got)
        answer = self.answers.get(path, 202)
        answer = answer(got) if callable(answer) else answer
        answer = await answer if inspect.isawaitable(answer) else answer
        return web.Response(status=answer) if isinstance(answer, int) else answer


class Gate:
    """An answer that is held back until the test opens it."""

    def __init__(self):
        self.open = False

    async def __call__(self, _):
        while not self.open:
            await asyncio.sleep(0.05)
        return 202


def event_headers(id="1", type="test", **extensions):
    attributes = {"specversion": "1.0", "id": id, "source": "/test", "type": type, **extensions}
    return {f"ce-{name}": value for name, value in attributes.items()}


class Rig(Eventing):
    def __init__(self, sandbox, manage, subscribers):
        super().__init__(sandbox, sandbox.create_namespace(f"flow-{secrets.token_hex(4)}"), manage)
        self.subscribers = subscribers
        self.replica = None
        self.replicas = []

    def run_broker(self, *flags, tuning="", **env):
        env["PILOTHOUSE_BROKER_TUNING"] = f"{QUICK_HEALTH},{tuning}"
        self.replica = self._manage(
            "runbroker",
            "--address=127.0.0.1:0",
            *flags,
            env={"PILOTHOUSE_NAMESPACE": self.namespace, **env},
            sandbox=self.sandbox,
        )
        self.replicas.append(self.replica)
        return self.replica

    def new_bus(self, **spec):
        return Bus(self, f"b{secrets.token_hex(4)}", spec)

    def request(self, method, path, headers={}, body=b"", replica=None):  # noqa: B006
        with closing(http.client.HTTPConnection((replica or self.replica).address, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response

    def metric(self, name, /, replica=None, **labels):
        text = urllib.request.urlopen(f"{(replica or self.replica).url}/metrics").read().decode()
        samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
        return sum(
            each.value for each in samples if each.name == name and labels.items() <= each.labels.items()
        )


class Bus:
    """One Broker. Its Triggers and their subscribers go by short names."""

    def __init__(self, rig, name, spec):
        self.rig, self.name = rig, name
        self.path = f"/{rig.namespace}/{name}"
        self.queue = queue_id(rig.broker(name, **spec))
        self.retry_queues = {}
        rig.wait("Broker", name)

    def full(self, name):
        return f"{self.name}-{name}"

    def url(self, name):
        return self.rig.subscribers.url(self.full(name))

    def answer(self, name, answer):
        self.rig.subscribers.answers[self.full(name)] = answer

    def trigger(self, name, answer=202, wait=True, **spec):
        self.answer(name, answer)
        spec.setdefault("subscriber", {"uri": self.url(name)})
        self.retry_queues[name] = queue_id(self.rig.trigger(self.full(name), self.name, **spec))
        if wait:
            self.rig.wait("Trigger", self.full(name))

    def post(self, headers, body=b"", replica=None):
        return self.rig.request("POST", self.path, headers, body, replica)

    def send(self, id="1", body=b"", headers={}, replica=None, **attributes):  # noqa: B006
        response = self.post({**event_headers(id, **attributes), **headers}, body, replica)
        assert response.status == 202, response.text

    def publish(self, ids, body=b"", **attributes):
        """Straight into the queue, which is quicker than ingress."""
        with self.rig.pubsub.lock:
            for id in ids:
                self.rig.pubsub.publish(self.queue, body, event_headers(str(id), **attributes))

    def got(self, name):
        return list(self.rig.subscribers.received[self.full(name)])

    def ids(self, name):
        return sorted(each.id for each in self.got(name))

    def wait(self, name, count=1, timeout=60):
        eventually(lambda: len(self.got(name)) >= count, timeout, f"{name} has not got {count}")
        return self.got(name)

    def backlog(self, name=None):
        return self.rig.pubsub.backlog(self.retry_queues[name] if name else self.queue)

    def settle(self):
        """Wait until no queue holds anything, after which nothing more can arrive."""

        def empty():
            with self.rig.pubsub.lock:
                return not any(map(self.backlog, [None, *self.retry_queues]))

        eventually(empty, message="the queues are not empty")

    def count(self, name, outcome, replica=None):
        return self.rig.metric(
            "pilothouse_trigger_events_total", replica, trigger=self.full(name), outcome=outcome
        )


@contextmanager
def running(sandbox, manage):
    with Subscribers() as subscribers:
        yield Rig(sandbox, manage, subscribers).start(PILOTHOUSE_PUBSUB_VERIFY_SECONDS="600")
