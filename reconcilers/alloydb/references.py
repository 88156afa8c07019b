"""Follows an object's references, to the name of its resource and to the values that the API takes."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Protocol, TypeVar

from reconcilers.alloydb import names
from reconcilers.alloydb.admin.fields import Refers
from reconcilers.alloydb.policy import SECTION, Policy, ProjectGrant, ReferenceGrant
from reconcilers.alloydb.records import pinned_name
from reconcilers.alloydb.types import (
    AlloyDBCluster,
    ComputeNetwork,
    Foreign,
    KMSCryptoKey,
    Password,
    Project,
    R,
    Ref,
    Regional,
    Resource,
)
from reconcilers.api import NOT_GRANTED, Key, KindUnavailable, Object, Secret, Stalled

T = TypeVar("T", bound=Object)


class Objects(Protocol):
    """Kubernetes, as a controller or as `plan` sees it."""

    async def get(self, shape: type[T], key: Key) -> T | None:
        """Raises KindUnavailable if the kind is not served."""

    async def find(self, shape: type[R], index: Callable[[Resource], str], value: str) -> Sequence[R]:
        """The objects, in any namespace, for which `index` gives `value`. A kind that is not served has none."""


class Naming(Protocol):
    """What the resolver needs of an adapter, to judge an object other than the one in hand."""

    async def name(self, resolver: "Resolver", obj: Any) -> str: ...

    def is_valid(self, obj: Any) -> bool: ...


class Resolver:
    def __init__(
        self,
        objects: Objects,
        section: Policy | None,
        own_project: str,
        kinds: Mapping[type[Resource], Naming],
    ) -> None:
        self.objects = objects
        self.policy = section or Policy()
        self.kinds = kinds
        self._section = section
        self._own_project = own_project if self.policy.create_in_own_project else ""

    def reaches(self, obj: Resource, name: str) -> bool:
        """Whether we look into that project for the object at all. `holders` judges what exists there."""
        project, pinned = names.project_of(name), pinned_name(obj)
        known = (self._own_project, pinned and names.project_of(pinned))
        return project in known or self.policy.grants(obj.metadata.namespace, project)

    def check_project(self, obj: Resource, name: str) -> None:
        if not self.reaches(obj, name):
            raise self.not_granted(obj, name, f"may not use project {names.project_of(name)}")

    def not_granted(self, obj: Resource, name: str, refusal: str) -> Stalled:
        namespace = obj.metadata.namespace
        rule = ProjectGrant((namespace,), (names.project_of(name),))
        command = SECTION.grant_command(self._section, "allowedProjects", rule)
        return Stalled(NOT_GRANTED, f"namespace {namespace} {refusal}. To give it the project: {command}")

    def foreign(self, obj: Resource, path: str, what: str, owner: str = "") -> Stalled:
        """Give `owner` only if the spec names it, since a condition must not give away another tenant's name."""
        refusal = f"{path}: {what} belongs to another namespace"
        if not owner:
            advice = "an administrator can allow that in spec.alloydb.allowedReferences of the ControlPlane"
            return Stalled("DependencyInvalid", f"{refusal}; {advice}")
        rule = ReferenceGrant((obj.metadata.namespace,), (owner,))
        command = SECTION.grant_command(self._section, "allowedReferences", rule)
        return Stalled(NOT_GRANTED, f"{refusal}. To allow the reference: {command}")

    async def name(self, obj: Resource) -> str:
        """The name that the spec gives, whatever the status has pinned."""
        name = await self.kinds[type(obj)].name(self, obj)
        if not obj.NAME.fullmatch(name):
            raise Stalled("DependencyInvalid", f"{obj.KIND.name} {obj.key} gives the malformed name {name!r}")
        return name

    async def resolve(self, obj: Resource, path: str, ref: Ref, refers: Refers, project: str) -> str:
        match refers:
            case Refers.NETWORK:
                return await self._network(obj, path, ref, project)
            case Refers.KEY:
                return await self._key(obj, path, ref)
            case Refers.CLUSTER:
                return await self.resource(obj, path, ref, AlloyDBCluster)

    async def resource(self, obj: Resource, path: str, ref: Ref, shape: type[Resource]) -> str:
        if not ref.name:
            return ref.external
        referred = await self.follow(obj, path, ref, shape)
        return pinned_name(referred) or await self.name(referred)

    async def project(self, obj: Regional) -> str:
        ref = obj.spec.project_ref or Ref()
        if not ref.name:
            return ref.external.removeprefix("projects/")
        project = await self._never_guessed(obj, "spec.projectRef", ref, Project)
        return project.spec.resource_id or project.metadata.name

    async def password(self, obj: Resource, path: str, password: Password) -> tuple[str, str]:
        """The password, and a mark that changes when the password does but does not give it away."""
        source = password.secret_key_ref
        if source is None:
            value = password.value or ""
            return value, await asyncio.to_thread(_slow_hash, value, obj.metadata.uid)
        key = Key(obj.metadata.namespace, source.name)
        secret = await self.objects.get(Secret, key)
        if secret is None:
            raise Stalled("DependencyNotFound", f"{path}: Secret {key} does not exist")
        if not secret.data.get(source.key):
            raise Stalled(
                "DependencyInvalid", f"{path}: Secret {key} has nothing under the key {source.key!r}"
            )
        try:
            value = secret.data[source.key].decode()
        except UnicodeDecodeError:
            raise Stalled(
                "DependencyInvalid", f"{path}: {source.key!r} of Secret {key} is not UTF-8"
            ) from None
        return value, f"secret:{secret.metadata.uid}:{secret.metadata.resource_version}:{source.key}"

    async def follow(self, obj: Resource, path: str, ref: Ref, shape: type[T]) -> T:
        key = ref.key(obj)
        if not self.policy.allows_reference(obj.metadata.namespace, key.namespace):
            raise self.foreign(obj, path, f"{shape.KIND.name} {key}", key.namespace)
        found = await self.objects.get(shape, key)
        if found is None:
            raise Stalled("DependencyNotFound", f"{path}: {shape.KIND.name} {key} does not exist")
        return found

    async def _if_served(self, obj: Resource, path: str, ref: Ref, shape: type[T]) -> T | None:
        try:
            return await self.follow(obj, path, ref, shape)
        except KindUnavailable as unavailable:
            if unavailable.missing:
                return None
            raise

    async def _never_guessed(self, obj: Resource, path: str, ref: Ref, shape: type[Foreign]) -> Foreign:
        found = await self._if_served(obj, path, ref, shape)
        if found is None:
            message = (
                f"{path}: the kind {shape.KIND.name} is not installed here; use external instead of name"
            )
            raise Stalled("DependencyNotFound", message)
        return found

    async def _network(self, obj: Resource, path: str, ref: Ref, project: str) -> str:
        if ref.external:
            return names.from_projects(ref.external)
        network = await self._if_served(obj, path, ref, ComputeNetwork)
        if network is None:
            return f"projects/{project}/global/networks/{ref.name}"
        return _link(path, network, network.status.external_ref or network.status.self_link)

    async def _key(self, obj: Resource, path: str, ref: Ref) -> str:
        if ref.external:
            return ref.external
        key = await self._never_guessed(obj, path, ref, KMSCryptoKey)
        return _link(path, key, key.status.self_link)


@lru_cache(maxsize=1024)  # slow by design, and wanted on every pass
def _slow_hash(password: str, salt: str) -> str:
    return (
        "scrypt:" + hashlib.scrypt(password.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=16).hex()
    )


def _link(path: str, referred: Foreign, link: str) -> str:
    if not link:
        raise Stalled("DependencyNotReady", f"{path}: {referred.KIND.name} {referred.key} is not ready")
    return names.from_projects(link)
