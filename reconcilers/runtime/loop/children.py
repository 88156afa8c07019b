"""Implements `Context.ensure`: makes a child equal to its body, with no write where it is equal already."""

import base64
import hashlib
from collections.abc import Callable
from typing import Any

import msgspec

from reconcilers.kube.client import Body, Client
from reconcilers.kube.decoding import convert
from reconcilers.kube.managed_fields import Document, FieldSet, applied_fields, dropped_fields, is_applied
from reconcilers.kube.objects import Key, Kind, Object, OwnerReference, T
from reconcilers.runtime.sdk.children import MADE_FOR, is_far, owned_by, owner_name
from reconcilers.runtime.sdk.outcomes import Stalled

# An apply ignores these, or the client sets them.
_NOT_COMPARED = ("apiVersion", "kind")
_NOT_COMPARED_IN_METADATA = ("name", "namespace")


def wanted_document(kind: Kind, body: Body, owner: Object, namespace: str) -> Document:
    """The body as plain JSON values, with the owner's name and, where that is valid, its reference."""
    wanted: Document = msgspec.json.decode(msgspec.json.encode(body))
    # Empty labels ask for nothing, and would look unequal to those that others have set.
    metadata = wanted["metadata"] = {
        name: value for name, value in (wanted.get("metadata") or {}).items() if value
    }
    for name in _NOT_COMPARED:
        wanted.pop(name, None)
    for name in _NOT_COMPARED_IN_METADATA:
        metadata.pop(name, None)
    ours = OwnerReference(
        owner.KIND.api_version, owner.KIND.name, owner.metadata.name, owner.metadata.uid, True
    )
    metadata["ownerReferences"] = [msgspec.to_builtins(ours)]
    if is_far(namespace, owner):
        # The garbage collector would find no such owner there, and delete the child.
        del metadata["ownerReferences"]
    metadata["annotations"] = {**(metadata.get("annotations") or {}), MADE_FOR: owner_name(owner)}
    if kind.resource == "secrets" and "stringData" in wanted:
        # The server moves `stringData` into `data`, after which an apply can neither see nor remove a key.
        texts = wanted.pop("stringData") or {}
        encoded = {name: base64.b64encode(text.encode()).decode() for name, text in texts.items()}
        wanted["data"] = {**(wanted.get("data") or {}), **encoded}
    return wanted


def fingerprint(child: Object, wanted: Document) -> bytes:
    """Changes whenever the child may have stopped being equal to `wanted`. A change of status alone does not count."""
    metadata = child.metadata
    state = (
        metadata.uid,
        metadata.generation or metadata.resource_version,
        metadata.labels,
        metadata.annotations,
        metadata.finalizers,
        metadata.owner_references,
    )
    return hashlib.blake2b(msgspec.json.encode((state, wanted), order="sorted"), digest_size=16).digest()


async def converge(
    client: Client,
    shape: type[T],
    key: Key,
    wanted: Document,
    owner: Object,
    *,
    adopt: bool,
    saw: Callable[[T], T],
) -> T:
    """Compares with the whole stored object, since a cached one has only the fields that its type declares."""
    live = await client.get_document(shape.KIND, key)
    if live is None:
        return saw(await client.apply(shape, key, wanted))
    current, owned = convert(shape, live), _owned(shape.KIND, live, client.field_manager)
    _require_ours(current, owner, adopt=adopt, applied_by_us=bool(owned))
    if is_applied(wanted, live, owned):
        return current
    if patch := _what_an_apply_would_leave(live, wanted, owned):
        await client.patch(shape, key, patch)
    return saw(await client.apply(shape, key, wanted))


def _owned(kind: Kind, live: Document, manager: str) -> FieldSet:
    owned = dict(applied_fields(live, manager))
    if kind.resource == "secrets" and "f:stringData" in owned:
        owned["f:data"] = {**owned.get("f:data", {}), **owned["f:stringData"]}
    return owned


def _require_ours(child: Object, owner: Object, *, adopt: bool, applied_by_us: bool) -> None:
    controller = next((each for each in child.metadata.owner_references if each.controller), None)
    # A child from before the annotation existed is known only by its field manager.
    unmarked = applied_by_us and MADE_FOR not in child.metadata.annotations
    if owned_by(child, owner) or (controller is None and (adopt or unmarked)):
        return
    named = f"{child.KIND.name} {child.key}"
    if controller is not None:
        raise Stalled("NotOwned", f"{named} belongs to {controller.kind} {controller.name}; use another name")
    fix = f"use another name, or hand it over with the annotation {MADE_FOR}={owner_name(owner)}"
    raise Stalled("NotOwned", f"{named} exists and was not made for this {owner.KIND.name}; {fix}")


def _what_an_apply_would_leave(live: Document, wanted: Document, owned: FieldSet) -> Document:
    """A merge patch for what we no longer want, but share with another field manager such as a restore tool."""
    patch: Document = {}
    if _has_other_managers(live) or "f:stringData" in owned:
        for *parents, name in dropped_fields(wanted, owned):
            if _is_a_single_value(live, [*parents, name]):
                place = patch
                for parent in parents:
                    place = place.setdefault(parent, {})
                place[name] = None
    references, ours = (each["metadata"].get("ownerReferences", []) for each in (live, wanted))
    # The server allows only one controller, so the reference to an earlier owner of our name has to go.
    if ours and any(each.get("controller") and each["uid"] != ours[0]["uid"] for each in references):
        others = [each for each in references if not each.get("controller")]
        patch.setdefault("metadata", {})["ownerReferences"] = [*others, *ours]
    if patch:
        patch.setdefault("metadata", {})["resourceVersion"] = live["metadata"]["resourceVersion"]
    return patch


def _has_other_managers(live: Document) -> bool:
    return sum("subresource" not in each for each in live["metadata"].get("managedFields", ())) > 1


def _is_a_single_value(node: Any, path: list[str]) -> bool:
    """False for a missing field, and for a map or a list of metadata, in which others may have entries."""
    for name in path:
        if not isinstance(node, dict) or name not in node:
            return False
        node = node[name]
    return not isinstance(node, dict) and not (isinstance(node, list) and path[0] == "metadata")
