"""Pure: dead letters as lines of text. Senders and subscribers wrote that text, so it must not steer the terminal."""

from collections.abc import Iterator, Sequence

from controlplane.events.subject import Subject
from reconcilers.eventing.deadletters.letters import DeadLetter, Listing, Result, counted
from reconcilers.eventing.history.events import PassingEvent
from reconcilers.eventing.queues.specs import holds_dead_letters, namespace_in
from reconcilers.eventing.reports.backlogs import KeptQueue
from reconcilers.runtime.process.clock import timestamp

_MAX_IN_A_LINE = 120
_MAX_SHOWN = 64 * 1024


def lines(action: str, subject: Subject, outcome: Listing | Result) -> Iterator[str]:
    if isinstance(outcome, Result):
        verb = "Replayed" if action == "replay" else "Destroyed"
        yield f"{verb} {counted(outcome.count, subject.noun)} of {subject.name}."
    elif not outcome.total:
        has = "has no such" if outcome.complete else "showed no such"
        yield f"{subject.name[:1].upper()}{subject.name[1:]} {has} {subject.noun}s."
    else:
        for block in (
            [_letter_table(outcome, subject)]
            if action == "list"
            else (whole(each, subject.owner_kind) for each in outcome.letters)
        ):
            yield from (*block, "")
        shown = f"The newest {len(outcome.letters):,} of " if len(outcome.letters) < outcome.total else ""
        yield f"{shown}{counted(outcome.total, subject.noun)}{'' if outcome.complete else ' or more'}."


def passing(event: PassingEvent) -> str:
    data = event.data[:_MAX_IN_A_LINE].decode(errors="backslashreplace") + "…" * (event.size > _MAX_IN_A_LINE)
    cells = (event.time, *(event.attributes.get(name, "") for name in ("type", "source", "id")), data)
    return "  ".join(map(printable, cells)).rstrip()


def kept_table(queues: Sequence[KeptQueue]) -> Iterator[str]:
    rows = [
        (
            namespace_in(each.id),
            each.resource,
            each.name,
            timestamp(each.until),
            f"queue/{each.id}",
        )
        for each in queues
    ]
    return (
        _table([("NAMESPACE", "OF", "NAME", "KEPT UNTIL", "QUEUE"), *rows])
        if rows
        else iter(["No queue is kept."])
    )


def _letter_table(listing: Listing, subject: Subject) -> Iterator[str]:
    dead = holds_dead_letters(subject.queue)
    rows = [
        ("GIVEN UP" if dead else "QUEUED", subject.owner_kind.upper(), "ID", "TYPE", "ATTEMPTS", "ERROR"),
        *(
            (each.time, each.trigger or "<none>", each.id, each.type, str(each.attempts), each.error)
            for each in listing.letters
        ),
    ]
    columns = (0, 2, 3) if not dead else (0, 2, 3, 4, 5) if subject.owner is not None else range(6)
    return _table([[row[place] for place in columns] for row in rows])


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(len, column)), 60) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def whole(letter: DeadLetter, owner_kind: str = "Trigger") -> Iterator[str]:
    facts = {
        "Key": letter.key,
        owner_kind: letter.trigger or "<none>",
        "Given up": letter.time,
        "Attempts": str(letter.attempts),
        "Error": letter.error,
    }
    yield from (f"{name + ':':<9} {printable(value)}" for name, value in facts.items())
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
