"""Our HTTP server, against real clients and on raw sockets."""

import asyncio
import gzip
import http.client
import json
import random
import re
import shutil
import ssl
import zlib
from contextlib import suppress
from hashlib import sha256

import aiohttp
import pytest
from cloudevents.core.bindings import http as sdk
from cloudevents.core.v1.event import CloudEvent

from controlplane.sandbox.authority import Authority
from reconcilers.runtime.process.http import server as server_module
from reconcilers.runtime.process.http.body import HttpError
from reconcilers.runtime.process.http.server import Response, Server, text_response
from tests.reconcilers.runtime.http.fuzzing import chunked, mangled, trickle

LIMIT = 4_000_000
BODY = random.Random(1).randbytes(1_500_000)
DIGEST = sha256(BODY).hexdigest()


class TooLarge(Exception):
    pass


class Echo:
    """Answers with the digest of the body, and keeps what it was sent."""

    def __init__(self):
        self.seen, self.charged, self.go = [], 0, asyncio.Event()

    async def __call__(self, request):
        def charge(size):
            self.charged += size
            if self.charged > LIMIT:
                raise TooLarge

        self.charged = 0
        if request.path == "/refused":
            return text_response(404, "no")
        if request.path == "/slow":
            self.seen.append(None)
            await self.go.wait()
        try:
            body = await request.read(charge, 30)
        except HttpError as error:
            return text_response(400, str(error))
        except TooLarge:
            return text_response(413, "too large")
        self.seen.append((request, body))
        return Response(200, sha256(body).hexdigest().encode())

    async def open(self):
        return await asyncio.open_connection("127.0.0.1", self.port)

    async def raw(self, message):
        """All that the server says to these bytes, once the sender has closed its half."""
        reader, writer = await self.open()
        writer.write(message)
        writer.write_eof()
        try:
            return await reader.read()
        finally:
            writer.close()


@pytest.fixture
async def echo():
    handler = Echo()
    handler.server = Server(handler)
    address = await handler.server.listen("127.0.0.1", 0)
    handler.url, handler.port = f"http://{address}", int(address.rpartition(":")[2])
    yield handler
    await handler.server.close(5)


def post(body=b"hi", *fields, path="/", version="1.1"):
    framing = [] if any(each.startswith("Transfer") for each in fields) else [f"Content-Length: {len(body)}"]
    return "\r\n".join([f"POST {path} HTTP/{version}", "Host: x", *framing, *fields, "", ""]).encode() + body


def statuses(answer):
    return [int(each) for each in re.findall(rb"HTTP/1\.1 (\d{3}) ", answer)]


async def output_of(*command, stdin=b""):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    return (await process.communicate(stdin))[0].decode()


@pytest.mark.parametrize(
    "options",
    [{}, {"chunked": True}, {"expect100": True}, {"compress": "gzip"}, {"compress": "deflate"}],
)
async def test_aiohttp_is_served_on_one_connection(echo, options):
    async with aiohttp.ClientSession() as session:
        for _ in range(2):
            async with session.post(
                f"{echo.url}/a%20b?x=1&y=%C3%A9", data=BODY[:900_000], **options
            ) as answer:
                assert await answer.text() == sha256(BODY[:900_000]).hexdigest()
        assert len(echo.server.connections) == 1
    assert (echo.seen[0][0].path, echo.seen[0][0].query) == ("/a b", {"x": "1", "y": "é"})


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize("flags", [[], ["--http1.0"], ["--http2"], ["-H", "Transfer-Encoding: chunked"]])
async def test_curl_is_served(echo, flags):
    command = [
        "curl",
        "-q",
        "-s",
        "--noproxy",
        "*",
        "--expect100-timeout",
        "600",
        *flags,
        "--data-binary",
        "@-",
    ]
    assert await output_of(*command, echo.url, stdin=BODY) == DIGEST


async def test_node_is_served(echo, node):
    script = """const options = {method: "POST", body: process.stdin, duplex: "half"};
                fetch(process.argv[1], options).then(async answer => console.log(await answer.text()))"""
    assert await output_of(node, "-e", script, echo.url, stdin=BODY) == DIGEST + "\n"


@pytest.mark.parametrize("mode", [sdk.to_binary_event, sdk.to_structured_event])
async def test_event_of_the_cloudevents_sdk_arrives_whole(echo, mode):
    attributes = {
        "id": "1",
        "source": "/é",
        "type": "t",
        "subject": "a%2Fb c",
        "datacontenttype": "application/json",
    }
    event = CloudEvent(attributes, {"n": 1})

    def send():
        message, connection = mode(event), http.client.HTTPConnection("127.0.0.1", echo.port)
        connection.request("POST", "/", message.body, message.headers)
        return connection.getresponse().status

    assert await asyncio.to_thread(send) == 200
    request, body = echo.seen[0]
    arrived = sdk.from_http_event(sdk.HTTPMessage(request.headers, body))
    assert (arrived.get_source(), arrived.get_subject(), arrived.get_data()) == ("/é", "a%2Fb c", {"n": 1})


async def test_fields_keep_their_order_repeats_and_bytes(echo):
    await echo.raw(post(b"", "CE-A: 1 ", "ce-a:\té%41", "Empty:").replace(b"\xc3\xa9", b"\xc3\xa9\xff"))
    request = echo.seen[0][0]
    assert request.fields[2:] == [("ce-a", "1"), ("ce-a", "é\udcff%41"), ("empty", "")]
    assert request.headers["ce-a"] == "1"


async def test_offer_of_an_upgrade_is_declined_and_loses_no_body(echo):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c")
    in_chunks = post(b"3\r\ntwo\r\n0\r\n\r\n", "Transfer-Encoding: chunked", *offer)
    answer = await echo.raw(post(b"one", *offer) + in_chunks + post(b"", *offer) + post(b"four"))
    assert statuses(answer) == [200] * 4 and [body for _, body in echo.seen] == [b"one", b"two", b"", b"four"]


async def test_http_1_0_closes_unless_asked_not_to_and_head_gets_no_body(echo):
    kept = post(b"hi", "Connection: keep-alive", version="1.0")
    reader, writer = await echo.open()
    writer.write(kept + b"HEAD / HTTP/1.0\r\n\r\n")
    answer = await reader.read()
    writer.close()
    assert statuses(answer) == [200, 200] and answer.endswith(b"Connection: close\r\n\r\n")


async def test_refusal_reaches_a_sender_that_is_still_sending_and_keeps_the_connection(echo):
    answer = await echo.raw(post(BODY * 3, path="/refused") + post())
    assert statuses(answer) == [404, 200]


async def test_sender_that_waits_for_continue_is_refused_without_it(echo):
    reader, writer = await echo.open()
    writer.write(post(b"hi", "Expect: 100-continue", path="/refused")[:-2])
    answer = await reader.readuntil(b"no\n")
    writer.close()
    assert statuses(answer) == [404] and b"Connection: close" in answer


@pytest.mark.parametrize(
    ("message", "status", "reason"),
    [
        (post(b"hi", "Content-Length: 3"), 400, "not valid HTTP"),
        (post(b"0\r\n\r\n", "Transfer-Encoding: chunked", "Content-Length: 5"), 400, "not valid HTTP"),
        (post(b"hi", "ce-id: a\r\n b"), 400, "not valid HTTP"),
        (post(b"hi", "ce-id: a\nce-type: b"), 400, "not valid HTTP"),
        (post(b"hi", "ce-id: a\0"), 400, "not valid HTTP"),
        (post(b"z\r\n", "Transfer-Encoding: chunked"), 400, "not valid HTTP"),
        (post(b"hi", *(f"a{n}: 1" for n in range(300))), 400, "over 256 fields"),
        (post(b"whole")[:-1], 400, "cut short"),
        (post(b"plain", "Content-Encoding: gzip"), 400, ""),
        (post(gzip.compress(BODY[:999])[:-9], "Content-Encoding: gzip"), 400, "cut short"),
        (post(gzip.compress(b"") * 2000, "Content-Encoding: gzip"), 400, "compressed streams"),
        (post(gzip.compress(bytes(50_000_000), 1), "Content-Encoding: gzip"), 413, "too large"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_bad_request_is_refused_with_its_cause(echo, message, status, reason):
    answer = await echo.raw(message)
    assert statuses(answer) == [status] and reason.encode() in answer
    assert not echo.seen and echo.charged < LIMIT + 300_000


async def test_endless_head_is_cut_off(echo):
    reader, writer = await echo.open()
    writer.write(b"POST / HTTP/1.1\r\nA: " + b"a" * 2_000_000)
    with suppress(ConnectionError):
        assert statuses(await reader.read()) == [400]
    writer.close()
    assert not echo.server.connections


async def test_head_that_never_ends_is_timed_out(monkeypatch):
    monkeypatch.setattr(server_module, "HEAD_SECONDS", 0.06)
    server = Server(Echo())
    port = (await server.listen("127.0.0.1", 0)).rpartition(":")[2]
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"POST / HTTP/1.1\r\nHost:")
    assert await reader.read() == b""
    writer.close()
    await server.close(5)


async def test_body_that_nobody_reads_yet_stays_in_the_socket(echo):
    reader, writer = await echo.open()
    writer.write(post(BODY, path="/slow"))
    while not echo.seen or (connection := next(iter(echo.server.connections))).transport.is_reading():
        await asyncio.sleep(0.001)
    assert connection._body._unread < 400_000
    echo.go.set()
    await reader.readuntil(DIGEST.encode())
    writer.close()


async def test_closing_answers_what_is_under_way_and_ends_idle_connections(echo):
    (idle, idle_writer), (reader, writer) = await echo.open(), await echo.open()
    writer.write(post(path="/slow"))
    while not echo.seen:
        await asyncio.sleep(0.001)
    closing = asyncio.create_task(echo.server.close(60))
    assert await idle.read() == b"" and not closing.done()
    echo.go.set()
    answer = await reader.read()
    await closing
    assert statuses(answer) == [200] and b"Connection: close" in answer
    writer.close()
    idle_writer.close()


def valid_request(rng):
    body = rng.randbytes(rng.choice([0, 1, 30, 200]))
    wire, fields = rng.choice(
        [
            (body, []),
            (gzip.compress(body[:9], mtime=0) + gzip.compress(body[9:], mtime=0), ["Content-Encoding: gzip"]),
            (zlib.compress(body), ["Content-Encoding: deflate"]),
            (zlib.compress(body, wbits=-15), ["Content-Encoding: deflate"]),
        ]
    )
    if rng.random() < 0.5:
        wire, fields = chunked(rng, wire), [*fields, "Transfer-Encoding: chunked"]
    fields += rng.choice([[], [], ["Expect: 100-continue"], ["Connection: upgrade", "Upgrade: h2c"]])
    return body, post(wire, *fields, f"ce-id: {json.dumps(len(body))}")


@pytest.mark.parametrize("broken", [False, True], ids=["valid", "mangled"])
async def test_fuzzed_requests_get_their_own_answers_and_never_fail_the_server(echo, broken):
    rng, failures, answered = random.Random(1), [], set()
    asyncio.get_running_loop().set_exception_handler(lambda _, context: failures.append(context))
    for _ in range(600 if broken else 200):
        bodies, messages = zip(*(valid_request(rng) for _ in range(rng.randrange(1, 4))), strict=True)
        stream = mangled(rng, b"".join(messages)) if broken else b"".join(messages)
        echo.seen.clear()
        reader, writer = await echo.open()
        with suppress(ConnectionError):
            await trickle(rng, writer, stream)
            if not writer.is_closing():
                writer.write_eof()
            answered.update(statuses(await reader.read()))
        writer.close()
        if not broken:
            assert [(body, each.headers["ce-id"]) for each, body in echo.seen] == [
                (x, str(len(x))) for x in bodies
            ]
    assert not failures and answered - {100} == ({200, 400} if broken else {200})


@pytest.mark.parametrize("secure", [False, True])
async def test_silent_connections_of_one_peer_cost_others_nothing_and_are_ended(
    secure, tmp_path, monkeypatch
):
    async def connect(source, **options):
        return await asyncio.open_connection("127.0.0.1", port, local_addr=(source, 0), **options)

    async def ask(reader, writer):
        writer.write(b"GET / HTTP/1.1\r\n\r\n")
        return (await reader.readuntil(b"\n\r\n"), await reader.readline())[1]

    async def whoami(request):
        return text_response(200, request.peer)

    async def ended(reader):
        with suppress(ConnectionError):
            assert await reader.read() == b""

    authority, tls, trust = Authority(), None, None
    if secure:
        (tmp_path / "pair").write_text("".join(authority.issue("127.0.0.1").values()))
        tls, trust = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cadata=authority.pem)
        tls.load_cert_chain(tmp_path / "pair")
    monkeypatch.setattr(server_module, "HEAD_SECONDS", 6)
    server = Server(whoami, max_connections=10)
    async with server.listening("127.0.0.1", 0, tls) as address, asyncio.timeout(30):
        port = int(address.rpartition(":")[2])
        earlier = await connect("127.0.0.2", ssl=trust)
        await ask(*earlier)
        silent = [await connect("127.0.0.3") for _ in range(50)]
        assert await ask(*await connect("127.0.0.4", ssl=trust)) == b"127.0.0.4\n"
        for reader, _ in silent[:42]:
            await ended(reader)
        assert await ask(*earlier) == b"127.0.0.2\n"
        # Only a connection that was used is kept for longer than a head may take.
        for connection in server.connections:
            connection.deadline -= 6
        for reader, _ in silent[42:]:
            await ended(reader)
        assert await ask(*earlier) == b"127.0.0.2\n"
