"""Two things that are wrong on purpose."""

from pathlib import Path

from controlplane.sandbox.demo.stage import Stage


def apply(stage: Stage) -> None:
    stage.apply(Path(__file__).with_suffix(".yaml"))
    stage.notes.append(
        "Two faults are staged for you to find: look at the Triggers returns-*, and at analytics-primary."
    )
