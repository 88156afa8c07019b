"""The list of descriptors. Gates, types, admission rules and settings all follow from it."""

from typing import Any

from reconcilers.runtime.catalog import Registry
from reconcilers.runtime.descriptor import Descriptor

DESCRIPTORS: list[Descriptor[Any]] = []


def load() -> Registry:
    return Registry(DESCRIPTORS)
