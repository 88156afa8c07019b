"""Applies every example."""

from pathlib import Path

from controlplane.sandbox.demo.stage import Stage

_IN_THE_WHEEL = Path(__file__).parents[1] / "examples"
_IN_A_CHECKOUT = Path(__file__).parents[3] / "examples"


def apply(stage: Stage) -> None:
    stage.sandbox.create_namespace(stage.namespace)
    folder = _IN_THE_WHEEL if _IN_THE_WHEEL.is_dir() else _IN_A_CHECKOUT
    for path in sorted(folder.glob("*/*.yaml")):
        stage.apply(path)
    stage.notes.append(f"The examples are running in the namespace {stage.namespace}.")
