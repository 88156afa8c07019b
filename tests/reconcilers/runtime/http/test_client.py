"""Our HTTP client, against real servers and scripted ones."""

import asyncio
import gzip
import random
import socket
import ssl
import threading
import tracemalloc
from contextlib import asynccontextmanager, suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from controlplane.sandbox.authority import Authority
from dataplane.delivery.reach import guards
from reconcilers.runtime.process.http import client as client_module
from reconcilers.runtime.process.http import dialling
from reconcilers.runtime.process.http.body import HttpError
from reconcilers.runtime.process.http.client import Client
from reconcilers.runtime.process.http.connection import encode_fields
from tests.reconcilers.runtime.http.fuzzing import chunked, mangled, trickle

LARGE = random.Random(1).randbytes(5_000_000)
LOOPBACK, NO_LOOPBACK = guards(True, list)(()), guards(False, list)(())
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.fixture
async def client():
    client = Client()
    yield client
    client.close()


async def post(client, url, *body, fields=(), namespace="ns", sockets=LOOPBACK, **options):
    with await client.post(
        url, encode_fields(fields), body, namespace=namespace, sockets=sockets, **options
    ) as response:
        return response.status, await response.body.read(lambda _: None)


def digest(body):
    return sha256(body).hexdigest().encode()


@asynccontextmanager
async def scripted(answer, host="127.0.0.1", port=0):
    """Calls `answer(reader, writer)` after each request's head, until it returns False. Yields the URL and heads."""
    heads = []

    async def serve(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                heads.append((writer, await reader.readuntil(b"\r\n\r\n")))
                if await answer(reader, writer) is False:
                    break
        writer.close()

    server = await asyncio.start_server(serve, host, port)
    yield f"http://{host}:{server.sockets[0].getsockname()[1]}", heads
    server.close()


def says(message, *, close=False):
    async def answer(_, writer):
        writer.write(message)
        return not close

    return answer


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
async def test_aiohttp_gets_small_and_large_bodies_on_one_connection(client, secure, tmp_path):
    authority, seen = Authority(), []
    (tmp_path / "pem").write_text("".join(authority.issue("localhost").values()))
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "pem")

    async def handle(request):
        seen.append(
            (request.transport, request.raw_path, request.headers["Authorization"], request.headers["ce-a"])
        )
        return web.Response(body=digest(await request.content.read()))

    server = RawTestServer(handle)
    await server.start_server(ssl=serving if secure else None)
    url = f"{server.scheme}://kim:p%40ss@localhost:{server.port}/é x?q=1#no"
    trust = ssl.create_default_context(cadata=authority.pem)
    for body in (b"", b"small", LARGE, b"after"):
        answer = await post(client, url, body[:3], body[3:], fields=[("ce-a", "é")], tls=trust)
        assert answer == (200, digest(body))
    assert {each[1:] for each in seen} == {("/%C3%A9%20x?q=1", "Basic a2ltOnBAc3M=", "é")} and len(
        set(seen)
    ) == 1
    if secure:
        for address, tls in ((url, None), (url.replace("localhost", "127.0.0.1"), trust)):
            with pytest.raises(HttpError, match="TLS failed") as refusal:
                await post(client, address, tls=tls)
            assert "p%40ss" not in str(refusal.value)
    client.close()
    await server.close()


@pytest.mark.parametrize("version", ["HTTP/1.0", "HTTP/1.1"])
async def test_pythons_http_server_is_understood(client, version):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = version

        def do_POST(self):
            body = digest(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            if version == "HTTP/1.1":
                self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for body in (b"one", LARGE, b"three"):
            assert await post(client, f"http://127.0.0.1:{server.server_port}", body) == (200, digest(body))
        client.close()
        server.shutdown()


async def test_nodes_early_hints_and_chunked_gzip_are_understood(client, node):
    script = """const server = require("http").createServer((request, response) => {
      response.writeEarlyHints({link: "</a>; rel=preload"});
      response.writeHead(200, {"Content-Encoding": "gzip"});
      const parts = [];
      request.on("data", part => parts.push(part)).on("end", () => {
        const zipped = require("zlib").createGzip();
        zipped.pipe(response);
        zipped.end(Buffer.concat(parts));
      });
    }).listen(0, "127.0.0.1", () => console.log(server.address().port))"""
    process = await asyncio.create_subprocess_exec(node, "-e", script, stdout=asyncio.subprocess.PIPE)
    try:
        url = f"http://127.0.0.1:{int(await process.stdout.readline())}"
        for body in (b"one", LARGE, b"three"):
            assert await post(client, url, body) == (200, body)
    finally:
        process.kill()
        await process.wait()


@pytest.mark.parametrize("value", ["a\r\nce-type: b", "a\nb", "a\rb", "\0"])
def test_line_break_in_a_field_is_refused(value):
    for field in (("ce-subject", value), (value, "a")):
        with pytest.raises(ValueError, match="line break"):
            encode_fields([("ce-id", "1"), field])


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 102 Processing\r\n\r\n" + OK, (200, b"ok")),
        (b"HTTP/1.1 204 No Content\r\n\r\n", (204, b"")),
        (b"HTTP/1.1 200\nContent-Length: 2\n\nok", (200, b"ok")),
        (b"HTTP/1.1 307 Moved\r\nLocation: /else\r\nContent-Length: 0\r\n\r\n", (307, b"")),
        (OK + b"HTTP/1.1 500 Unasked", (200, b"ok")),
        (OK[:-1], "cut short"),
        (b"", "closed with no answer"),
        (b"secret greeting\r\n", "not valid HTTP"),
        (b"HTTP/1.1 100 Continue\r\n\r\n" * 20 + OK, "not valid HTTP"),
        (b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", "not valid HTTP"),
        (b"HTTP/1.1 200 OK\r\nA: " + b"a" * 2_000_000, "too large a head"),
    ],
    ids=lambda each: str(each)[:40],
)
async def test_awkward_answer(client, message, expected):
    async with scripted(says(message, close=isinstance(expected, str))) as (url, heads):
        for _ in range(2):
            if isinstance(expected, str):
                with pytest.raises(HttpError, match=expected):
                    await post(client, url)
            else:
                assert await post(client, url) == expected
    assert len(heads) == 2


async def test_kept_connection_that_the_peer_closes_as_we_write_is_replaced_once(client):
    async def first_only(_, writer):
        if sum(each is writer for each, _ in heads) > 1:
            return False
        writer.write(OK)
        return True

    async with scripted(first_only) as (url, heads):
        assert [await post(client, url) for _ in range(3)] == [(200, b"ok")] * 3
    assert len(heads) == 5


async def test_cancelled_request_leaves_its_late_answer_to_nobody(client):
    async def hang_once(reader, writer):
        if len(heads) == 1:
            await reader.read()
            closed.set()
        writer.write(OK)

    closed = asyncio.Event()
    async with scripted(hang_once) as (url, heads):
        request = asyncio.create_task(post(client, url))
        while not heads:
            await asyncio.sleep(0.001)
        request.cancel()
        await closed.wait()
        assert await post(client, url) == (200, b"ok") and heads[0][0] is not heads[1][0]


async def test_early_refusal_ends_the_sending(client):
    async def refuse_and_read_nothing(_, writer):
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        await done.wait()
        return False

    done = asyncio.Event()
    async with scripted(refuse_and_read_nothing) as (url, _):
        assert await post(client, url, *[LARGE] * 10) == (413, b"")
        done.set()
    assert not any(client.idle.values())


async def test_large_body_is_not_copied_for_peers_that_do_not_read():
    client = Client()
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        tracemalloc.start()
        requests = [asyncio.create_task(post(client, url, LARGE, LARGE)) for _ in range(20)]
        for _ in range(1000):
            await asyncio.sleep(0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert not any(each.done() for each in requests) and peak < len(LARGE)
        for each in requests:
            each.cancel()
        await asyncio.wait(requests)
    client.close()


async def test_endless_answer_is_read_only_as_far_as_asked_and_then_cut_off(client):
    async def endless(_, writer):
        writer.write(b"HTTP/1.1 500 Oops\r\n\r\n")
        try:
            while not writer.is_closing():
                writer.write(b"x" * 10_000)
                await writer.drain()
                await asyncio.sleep(0)
        finally:
            cut.set()

    cut = asyncio.Event()
    async with scripted(endless) as (url, _):
        with await client.post(url, b"", [], namespace="ns", sockets=LOOPBACK) as response:
            assert await response.body.read_start(768, 30) == b"x" * 768
        await cut.wait()


async def test_refused_address_is_never_dialled_whatever_it_is_called():
    client = Client()
    async with scripted(says(OK)) as (url, heads):
        for host in ("127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"):
            with pytest.raises(HttpError, match="loopback address"):
                await post(client, url.replace("127.0.0.1", host), sockets=NO_LOOPBACK)
    client.close()
    assert not heads


async def test_a_connection_that_one_rule_allowed_is_not_used_under_another(client):
    async with scripted(says(OK)) as (url, heads):
        await post(client, url)
        with pytest.raises(HttpError, match="loopback address"):
            await post(client, url, sockets=NO_LOOPBACK)
    assert len(heads) == 1


@pytest.fixture
def names(monkeypatch):
    """Stands in for DNS: maps a name to a function that gives its address."""
    table, real = {}, socket.getaddrinfo

    def look_up(host, port, *, flags=0, **options):
        address = table[host]() if host in table and not flags else host
        return real(address, port, flags=socket.AI_NUMERICHOST, **options)

    monkeypatch.setattr(dialling.socket, "getaddrinfo", look_up)
    return table


async def test_changed_dns_answer_is_followed_under_steady_traffic(client, names, monkeypatch):
    monkeypatch.setattr(client_module, "LIFE_SECONDS", 0.05)
    monkeypatch.setattr(dialling, "DNS_SECONDS", 0.05)
    async with scripted(says(OK)) as (url, old):
        port = url.rpartition(":")[2]
        async with scripted(says(OK), "127.0.0.2", port) as (_, new):
            names["moving.test"] = lambda: "127.0.0.2" if old else "127.0.0.1"
            while not new:
                await post(client, f"http://moving.test:{port}")
    assert f"Host: moving.test:{port}".encode() in new[0][1]


async def test_hanging_name_server_holds_up_only_its_own_namespace(client, names):
    over, asked = threading.Event(), []
    names.update({f"slow{n}.test": lambda: asked.append(1) or over.wait() and "bad" for n in range(200)})  # noqa: RUF021
    names["quick.test"] = lambda: "127.0.0.1"
    greedy = [
        asyncio.create_task(post(client, f"http://slow{n}.test", namespace="greedy")) for n in range(200)
    ]
    try:
        async with scripted(says(OK)) as (url, _):
            await asyncio.sleep(0)
            assert await post(client, url.replace("127.0.0.1", "quick.test")) == (200, b"ok")
        assert len(asked) <= 4
    finally:
        over.set()
    assert all(
        "cannot connect" in str(each) for each in await asyncio.gather(*greedy, return_exceptions=True)
    )


@pytest.mark.parametrize("url", ["ftp://localhost/", "http://", "http://localhost:99999/", "http://a..b/"])
async def test_bad_url_is_an_error_of_that_request(client, names, url):
    with pytest.raises(HttpError, match="not a valid HTTP URL"):
        await post(client, url)


@pytest.mark.parametrize("broken", [False, True], ids=["valid", "mangled"])
async def test_fuzzed_answers_give_their_body_or_an_http_error(client, broken):
    rng, failures, outcomes = random.Random(1), [], set()
    asyncio.get_running_loop().set_exception_handler(lambda _, context: failures.append(context))

    async def answer(_, writer):
        message, close = plan
        await trickle(random.Random(len(message)), writer, message)
        return not close

    async with scripted(answer) as (url, _):
        for _ in range(600 if broken else 300):
            body = rng.randbytes(rng.choice([0, 1, 30, 200]))
            wire, head = rng.choice(
                [(body, b""), (gzip.compress(body, mtime=0), b"Content-Encoding: gzip\r\n")]
            )
            head = rng.choice([b"", b"HTTP/1.1 103 Hints\r\nA: b\r\n\r\n"]) + b"HTTP/1.1 200 OK\r\n" + head
            plan = rng.choice(
                [
                    (b"%bContent-Length: %d\r\n\r\n%b" % (head, len(wire), wire), False),
                    (b"%bTransfer-Encoding: chunked\r\n\r\n%b" % (head, chunked(rng, wire)), False),
                    (b"%b\r\n%b" % (head, wire), True),
                ]
            )
            if not broken:
                assert await post(client, url) == (200, body)
                continue
            plan = (mangled(rng, plan[0]), True)
            try:
                outcomes.add((await post(client, url))[0])
            except HttpError:
                outcomes.add("error")
    assert not failures and (not broken or outcomes >= {200, "error"})
