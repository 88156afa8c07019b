"""The answers of `why` as text for a terminal."""

from rich.text import Text
from rich.tree import Tree

from dashboard.model.diagnosis.explanations import Cause
from dashboard.model.values import Health
from dashboard.why.reading import Explanation, Survey

_MARKS = {
    Health.READY: ("✔", "green"),
    Health.FAILING: ("✘", "red"),
    Health.PROGRESSING: ("…", "yellow"),
    Health.DELETING: ("…", "magenta"),
}
# A message is a user's text, and must not be able to drive the terminal.
_CONTROLS = {code: "\ufffd" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def render_explanation(explanation: Explanation) -> list[Text | Tree]:
    """The root cause first, then how the object leads to it, then any others."""
    (mark, colour), state = _MARKS[explanation.health], f"is {explanation.health}"
    if any(
        each.reason.endswith("Paused") and each.subject == explanation.resource
        for each in explanation.causes[:1]
    ):
        state = "is Paused" if explanation.health is Health.PROGRESSING else f"{state}, and paused"
    elif explanation.stale and explanation.health is Health.READY:
        mark, colour, state = "?", "yellow", "was Ready when it was last reconciled"
    parts: list[Text | Tree] = [
        _text((f"{mark} ", colour), (str(explanation.resource), "bold"), (f" {state}", ""))
    ]
    for index, cause in enumerate(explanation.causes):
        parts.append(_cause("\nAlso: " if index else "\nRoot cause: ", cause, colour))
        if cause.path:
            parts += [Text(), _trail(cause, colour)]
    parts += [_text(("\nWarning: ", "bold yellow"), (each, "")) for each in explanation.warnings]
    return [*parts, *_unseen(explanation.unseen)]


def render_survey(survey: Survey) -> list[Text | Tree]:
    where = f"in {survey.namespace}" if survey.namespace else "in all namespaces"
    mark, colour = _MARKS[survey.causes[0].health if survey.causes else Health.READY]
    if not survey.total and survey.well:
        return [_text((f"There are no objects {where}", "")), *_unseen(survey.unseen)]
    parts: list[Text | Tree] = [
        _text((f"{mark} ", colour), (f"{survey.ready} of {survey.total} objects {where} say Ready", "bold"))
    ]
    for group in survey.causes:
        counts = ", ".join(f"{count} {kind}{'s' * (count != 1)}" for kind, count in group.by_kind.items())
        examples = ", ".join(
            [*(str(each.key) for each in group.examples), *["…"] * (group.count > len(group.examples))]
        )
        held = f"  Holds up {counts}: {examples}\n" if group.count else ""
        parts.append(_cause("\nRoot cause: ", group.cause, _MARKS[group.health][1], held))
    return [*parts, *_unseen(survey.unseen)]


def _cause(heading: str, cause: Cause, colour: str, held: str = "") -> Text:
    before = ""
    if edit := cause.last_edit:
        by, fields = edit.manager and f" by {edit.manager}", ": " * bool(edit.fields) + ", ".join(edit.fields)
        verb = "created" if edit.created else "last written"
        before = f"  Before it began: {edit.resource} was {verb} at {edit.time}{by}{fields}\n"
    return _text(
        (heading, "bold"),
        (cause.reason, f"bold {colour}"),
        (f", {cause.subject}\n  {cause.message}\n{held}", ""),
        (before, "dim"),
        (f"  Owner: {cause.owner}\n" if cause.owner else "", "dim"),
        ("  Next step: ", "bold"),
        (cause.next_step, ""),
    )


def _unseen(unseen: list[str]) -> list[Text]:
    return [_text((f"\nNot checked, as you may not read them: {', '.join(unseen)}", "dim"))] if unseen else []


def _trail(cause: Cause, colour: str) -> Tree:
    labels = [
        _text((str(hop.resource), ""), (f"  {hop.condition}: {hop.reason}" if hop.reason else "", "dim"))
        for hop in cause.path
    ]
    root = branch = Tree(labels[0])
    for label in [*labels[1:], _text((str(cause.subject), ""), (f"  {cause.reason}", colour))]:
        branch = branch.add(label)
    return root


def _text(*pieces: tuple[str, str]) -> Text:
    return Text.assemble(*((text.translate(_CONTROLS), style) for text, style in pieces))
