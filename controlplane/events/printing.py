"""Pure: dead letters as lines of text. Senders and subscribers wrote that text, so it must not steer the terminal."""

from collections.abc import Iterator

from reconcilers.eventing.reports.dead_letters import DeadLetter, Listing

_MAX_SHOWN = 64 * 1024


def counted(number: int) -> str:
    return f"{number:,} dead letter{'' if number == 1 else 's'}"


def table(listing: Listing, with_trigger: bool) -> Iterator[str]:
    rows = [
        ("GIVEN UP", "TRIGGER", "ID", "TYPE", "ATTEMPTS", "ERROR"),
        *(
            (each.time, each.trigger or "<none>", each.id, each.type, str(each.attempts), each.error)
            for each in listing.letters
        ),
    ]
    cells = [
        [printable(cell) for place, cell in enumerate(row) if with_trigger or place != 1] for row in rows
    ]
    widths = [min(max(map(len, column)), 60) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def whole(letter: DeadLetter) -> Iterator[str]:
    facts = {
        "Key": letter.key,
        "Trigger": letter.trigger or "<none>",
        "Given up": letter.time,
        "Attempts": str(letter.attempts),
        "Error": letter.error,
    }
    yield from (f"{name + ':':<10}{printable(value)}" for name, value in facts.items())
    if content := letter.content:
        yield from _block("Answer", content.answer)
        yield "Attributes:"
        yield from (printable(f"  {name}: {value}") for name, value in sorted(content.attributes.items()))
        yield from _block("Data", content.data)


def printable(text: str) -> str:
    return (
        text
        if text.isprintable()
        else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    )


def _block(title: str, data: bytes) -> Iterator[str]:
    if data:
        cut = f" (the first {_MAX_SHOWN:,} of {len(data):,} bytes; -o json has all)"
        yield f"{title}{cut if len(data) > _MAX_SHOWN else ''}:"
        lines = data[:_MAX_SHOWN].decode(errors="backslashreplace").splitlines()
        yield from (f"  {printable(line)}" for line in lines)
