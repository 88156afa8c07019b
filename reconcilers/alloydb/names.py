"""The names of cloud resources, and their parts."""

import re

from reconcilers.alloydb.types import Database

_PROJECT = r"(?:[a-z0-9][a-z0-9.-]{0,62}:)?[a-z0-9][a-z0-9-]{0,62}"
_ID = r"[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?"
_PLACE = rf"projects/{_PROJECT}/locations/{_ID}"

ID = re.compile(_ID)
PROJECT = re.compile(rf"(?:projects/)?{_PROJECT}")
CLUSTER = re.compile(rf"{_PLACE}/clusters/{_ID}")
INSTANCE = re.compile(rf"{CLUSTER.pattern}/instances/{_ID}")
OPERATION = re.compile(rf"{_PLACE}/operations/[\w.-]+", re.ASCII)
NETWORK = re.compile(rf"(?:https://[\w./-]+/)?projects/{_PROJECT}/global/networks/{_ID}", re.ASCII)
KEY = re.compile(rf"{_PLACE}/keyRings/[\w-]+/cryptoKeys/[\w-]+", re.ASCII)


def resource_id(obj: Database) -> str:
    return obj.spec.resource_id or obj.metadata.name


def project_of(name: str) -> str:
    return name.split("/")[1]


def id_of(name: str) -> str:
    return name.rpartition("/")[2]


def parent_of(name: str) -> str:
    return name.rsplit("/", 2)[0]


def cluster_of(name: str) -> str:
    return name.partition("/instances/")[0]


def is_instance(name: str) -> bool:
    return name.count("/") == 7


def from_projects(link: str) -> str:
    """A name without the URL that may stand before it."""
    return link[max(link.find("projects/"), 0) :]


def without_project(name: str) -> str:
    """The API answers with the project's number where it was given its ID, so we compare the rest."""
    return from_projects(name).split("/", 2)[-1]


def beside(name: str, other: str) -> str:
    """`name` as the API gave it, with the project ID of `other` in place of a project number."""
    return f"projects/{project_of(other)}/{without_project(name)}" if project_of(name).isdecimal() else name
