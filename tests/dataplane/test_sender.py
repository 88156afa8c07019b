import asyncio
import ssl
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from controlplane.sandbox.authority import Authority
from dataplane.cloudevents.binding import Parcel
from dataplane.cloudevents.event import Event
from dataplane.delivery.deadlines import Deadline, Deadlines
from dataplane.delivery.result import Interrupted
from dataplane.delivery.webhook import Sender
from dataplane.limits.budget import MIB, Budget

AUTHORITY = Authority()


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
    authorities, error, tmp_path
):
    (tmp_path / "pem").write_text("".join(AUTHORITY.issue("localhost").values()))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pem")

    async def accept(_):
        return web.Response(status=202)

    async def post():
        server, sender = RawTestServer(accept), Sender(True, Budget(MIB))
        await server.start_server(ssl=tls)
        try:
            return await sender.post(
                SimpleNamespace(namespace="n"),
                f"https://localhost:{server.port}/",
                Parcel(Event({"id": "1"})),
                authorities=authorities,
                timeout=30,
                as_json=False,
                on_reply=None,
                interruptible=False,
            )
        finally:
            sender.close()
            await server.close()

    answer = asyncio.run(post())
    assert (answer.status, answer.error.partition(":")[0]) == (0 if error else 202, error)


@pytest.mark.parametrize(
    ("end", "raised"), [("time", TimeoutError), ("cut", Interrupted), ("both", asyncio.CancelledError)]
)
async def test_a_deadline_ends_its_block_and_lets_a_real_cancellation_through(end, raised):
    deadlines = Deadlines()

    async def hang():
        with Deadline(deadlines, 0.01 if end == "time" else 60, "group"):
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
