"""What a load balancer or a proxy in front of the API server may do."""

import asyncio
import ssl
from contextlib import asynccontextmanager, closing

import pytest

from reconcilers.kube.transport import Transport

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CLOSE, HANG = b"", None


@asynccontextmanager
async def answering(*answers, prefix=""):
    """Gives a function that sends a request, and the heads that each connection has carried."""
    left, connections = list(answers), []

    async def serve(reader, writer):
        connections.append(heads := [])
        with closing(writer):
            while not reader.at_eof() and (start := await reader.readline()):
                heads.append(head := start + await reader.readuntil(b"\r\n\r\n"))
                await reader.readexactly(int(head.partition(b"Length:")[2].strip() or 0))
                if (answer := left.pop(0)) is not HANG:
                    writer.write(answer)
                    if not answer.endswith((b"ok", b"\r\n\r\n")):
                        return

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{prefix}"
        with closing(Transport(url, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), None, None)) as transport:

            async def ask(method="GET", body=b"", seconds=30, headers=None):
                with await transport.send(method, "/api", headers or {}, body, seconds) as response:
                    return await response.read()

            yield ask, connections


async def test_a_connection_is_kept_and_the_servers_path_comes_first():
    large = b"HTTP/1.1 200 OK\r\nContent-Length: 5000002\r\n\r\n" + bytes(5_000_000) + b"ok"
    async with answering(large, OK, prefix="/k8s/clusters/a") as (ask, connections):
        assert len(await ask("PUT", bytes(5_000_000))) == 5_000_002
        assert await ask() == b"ok"
    assert [[head.split()[1] for head in each] for each in connections] == [[b"/k8s/clusters/a/api"] * 2]


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nab",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nab",
    ],
)
async def test_each_way_to_end_a_body_is_read(answer):
    async with answering(answer, OK) as (ask, _):
        assert [await ask(), await ask()] == [b"ab", b"ok"]


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nab", "closed"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", "closed"),
        (b"SSH-2.0-OpenSSH\r\n", "not valid HTTP"),
    ],
)
async def test_half_an_answer_is_an_error(answer, error):
    async with answering(answer) as (ask, _):
        with pytest.raises(OSError, match=error):
            await ask()


async def test_a_late_answer_never_reaches_the_next_request():
    async with answering(OK, HANG, OK) as (ask, connections):
        await ask()
        with pytest.raises(TimeoutError):
            await ask(seconds=0.05)
        while len(connections[0]) < 2:
            await asyncio.sleep(0.01)
        assert await ask() == b"ok"
    assert len(connections) == 2


async def test_only_what_is_safe_to_repeat_is_sent_again_when_a_kept_connection_closes():
    async with answering(OK, CLOSE, OK, CLOSE) as (ask, connections):
        assert [await ask(), await ask()] == [b"ok", b"ok"]
        with pytest.raises(ConnectionError):
            await ask("POST", b"{}")
    assert [len(each) for each in connections] == [2, 2]


async def test_a_token_cannot_add_a_header():
    async with answering() as (ask, connections):
        with pytest.raises(ValueError, match="line break"):
            await ask(headers={"Authorization": "Bearer a\r\nImpersonate-User: admin"})
    assert connections == []
