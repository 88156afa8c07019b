import asyncio
import resource
import ssl
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from controlplane.sandbox.authority import Authority
from controlplane.sandbox.process import free_port
from dataplane.cloudevents.binding import EncodedEvent
from dataplane.cloudevents.event import Event
from dataplane.delivery.deadlines import Deadline, Deadlines
from dataplane.delivery.http import HttpTransport
from dataplane.delivery.policy import Interrupted, Postponed
from dataplane.delivery.reach import guards
from dataplane.limits.budget import Budget
from dataplane.limits.tuning import MIB, Tuning
from dataplane.routing.routes import Destination
from reconcilers.eventing.targets.model import Target

AUTHORITY = Authority(plain=True)
ROUTE = SimpleNamespace(namespace="n", target=Target("", "", "", ""))


@pytest.mark.parametrize(
    ("authorities", "error"),
    [
        ("\ufeff" + AUTHORITY.pem.replace("\n", "\r\n"), ""),
        ("# Issuer: Főtanúsítvány\n" + AUTHORITY.pem, ""),
        ("é, and no certificate", "TLS failed, or CACerts is not valid PEM"),
        ("é", "TLS failed, or CACerts is not valid PEM"),
    ],
    ids=["bom", "comment", "garbled", "nothing-but-non-ascii"],
)
def test_ca_bundle_with_other_text_than_ascii_is_read_or_fails_only_its_delivery(
    authorities, error, tmp_path, strict_tls
):
    (tmp_path / "pem").write_text("".join(AUTHORITY.issue("localhost").values()))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pem")

    async def accept(_):
        return web.Response(status=202)

    async def post():
        server, sender = (
            RawTestServer(accept),
            HttpTransport(guards(True, list), None, Budget(MIB), Tuning().delivery),
        )
        await server.start_server(ssl=tls)
        try:
            return await sender.post(
                ROUTE,
                Destination(f"https://localhost:{server.port}/", authorities),
                EncodedEvent(Event({"id": "1"})),
                on_reply=None,
                group=None,
            )
        finally:
            sender.close()
            await server.close()

    answer = asyncio.run(post())
    assert (answer.status, answer.error.partition(":")[0]) == (0 if error else 202, error)


async def test_running_out_of_descriptors_is_the_replicas_fault_and_a_refused_connection_is_not():
    async def post():
        url, event = f"http://127.0.0.1:{port}/", EncodedEvent(Event({"id": "1"}))
        return await http.post(ROUTE, Destination(url), event, None, None)

    http, port = HttpTransport(guards(True, list), None, Budget(MIB), Tuning().delivery), free_port()
    assert "Connection refused" in (await post()).error
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(Postponed, match="Too many open files"):
            await post()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        http.close()


@pytest.mark.parametrize(
    ("end", "raised"), [("time", TimeoutError), ("cut", Interrupted), ("both", asyncio.CancelledError)]
)
async def test_a_deadline_ends_its_block_and_lets_a_real_cancellation_through(end, raised):
    deadlines = Deadlines(0.05)

    async def hang():
        with Deadline(deadlines, 0.01 if end == "time" else 60, "route", "group"):
            await asyncio.Event().wait()

    task = asyncio.create_task(hang())
    await asyncio.sleep(0)
    deadlines.interrupt_slow("another group", 0)
    if end != "time":
        deadlines.interrupt_slow("group", 0)
    if end == "both":
        task.cancel()
    with pytest.raises(raised):
        await task
    assert not deadlines.running
