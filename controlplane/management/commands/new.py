import argparse
import keyword
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

from django.core.management.base import CommandParser

from controlplane.command import PlainCommand
from reconcilers import registry
from reconcilers.kube.errors import ConfigurationError
from reconcilers.runtime.sdk.gates import FlagError

_STARTER = Path(__file__).parents[2] / "starter"


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z][a-z0-9]*)*", text) or len(text) > 40:
        raise argparse.ArgumentTypeError(
            f"{text!r} is no name; write up to 40 small letters and dashes, like team-quota"
        )
    return text


def _group(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)+", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is no API group; write a domain of yours, like example.com"
        )
    return text


class Command(PlainCommand):
    help = "Write a package with a new kind, its controller and a test."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", type=_name, help="of the folder and the kind: team-quota gives TeamQuota")
        parser.add_argument("--group", type=_group, default="example.com", help="the kind's API group")

    def handle(self, *args: Any, **options: Any) -> None:
        name, known = options["name"], registry.load()
        kind, module = name.title().replace("-", ""), f"{name.replace('-', '_')}_controller"
        if known.find(f"{name}-controller") or find_spec(module):
            raise FlagError(f"{name}-controller is installed already; choose another name")
        if keyword.iskeyword(kind) or kind == "ConfigMap":
            raise FlagError(f"{kind} cannot be the name of a kind; choose another name")
        values = {
            "name": name,
            "module": module,
            "kind": kind,
            "plural": _plural(kind.lower()),
            "group": options["group"],
        }
        try:
            (folder := Path(name)).mkdir()
            for each in _STARTER.glob("*.template"):
                (folder / each.stem.replace("MODULE", module)).write_text(
                    Template(each.read_text()).substitute(values)
                )
        except OSError as error:
            raise ConfigurationError(f"cannot write the folder {name}: {error.strerror}") from None
        self.stdout.write(f"Wrote {name}/{module}.py. To install and test it:")
        self.stdout.write(f"  cd {name} && {sys.executable} -m pip install pytest --editable . && pytest")


def _plural(word: str) -> str:
    return re.sub(r"(?<![aeiou])y$", "ie", word) + (
        "es" if word.endswith(("s", "x", "z", "ch", "sh")) else "s"
    )
