"""How long the dashboard keeps a connection, and how many."""

import asyncio
from urllib.parse import urlsplit

from dashboard.web import server


async def application(scope, receive, send):
    await send({"type": "http.response.start", "status": 204, "headers": []})
    await send({"type": "http.response.body"})


async def dial(url, source="127.0.0.1"):
    return await asyncio.open_connection("127.0.0.1", urlsplit(url).port, local_addr=(source, 0))


async def status_on(connection):
    reader, writer = connection
    writer.write(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    return int((await reader.readuntil(b"\r\n\r\n")).split()[1])


def test_idle_connection_outlasts_the_ten_minutes_for_which_a_load_balancer_keeps_it():
    async def run():
        loop = asyncio.get_running_loop()
        async with server.serve(application, "127.0.0.1", 0) as url:
            connection = await dial(url)
            assert await status_on(connection) == 204
            later = asyncio.create_task(asyncio.sleep(610))
            await asyncio.sleep(0)
            real_time = loop.time
            loop.time = lambda: real_time() + 610
            await later
            assert await status_on(connection) == 204
            connection[1].close()

    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(run())


def test_peer_with_too_many_silent_connections_loses_its_own(monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 10)

    async def run():
        async with server.serve(application, "127.0.0.1", 0) as url, asyncio.timeout(30):
            quiet = await dial(url)
            greedy = [await dial(url, "127.0.0.2") for _ in range(30)]
            open_ones = {asyncio.create_task(reader.read()) for reader, _ in greedy}
            while len(open_ones) > 9:
                _, open_ones = await asyncio.wait(open_ones, return_when=asyncio.FIRST_COMPLETED)
            assert await status_on(quiet) == 204
            assert len(open_ones) == 9
            for _, writer in (quiet, *greedy):
                writer.close()

    asyncio.run(run())
