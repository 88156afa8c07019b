"""Breaks valid messages in seeded ways, and sends bytes in arbitrary pieces."""

import asyncio

_SPLINTERS = [
    b"\r\n",
    b"\n",
    b"\r",
    b":",
    b" ",
    b"\0",
    b"\xff",
    b"-1",
    b"9" * 20,
    b"Transfer-Encoding: chunked\r\n",
]


def mangled(rng, message):
    for _ in range(rng.randrange(1, 4)):
        at = rng.randrange(len(message) + 1)
        middle = rng.choice([b"", rng.choice(_SPLINTERS), rng.randbytes(2), message[: rng.randrange(60)]])
        message = message[:at] + middle + message[at + rng.choice([0, 1, 5, 1000]) :]
    return message


def chunked(rng, body):
    cuts = sorted({0, len(body), *(rng.randrange(len(body) + 1) for _ in range(3))})
    chunks = [b"%x;a=b\r\n%b\r\n" % (end - start, body[start:end]) for start, end in zip(cuts, cuts[1:])]  # noqa: B905, RUF007
    return b"".join(chunks) + b"0\r\n" + rng.choice([b"", b"Trailer-Field: 1\r\n"]) + b"\r\n"


async def trickle(rng, writer, message):
    while message and not writer.is_closing():
        size = rng.choice([1, 2, 7, 40, 100_000])
        writer.write(message[:size])
        message = message[size:]
        for _ in range(3):
            await asyncio.sleep(0)
