"""Who is asking, and what RBAC lets them see. Every answer goes through a Viewer."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress

from dashboard.model.cluster import ReadModel
from dashboard.model.objects.entries import Entry
from dashboard.model.objects.kinds import ShownKind
from dashboard.model.values import Ref, Refusal
from reconcilers.kube.errors import ApiError
from reconcilers.kube.objects import Kind
from reconcilers.kube.reviews import User
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane

MAX_TOKEN_BYTES = 16_384


@dataclass(frozen=True)
class Rights:
    """Where a user may list each kind. Users with equal rights can share an answer."""

    everywhere: frozenset[str]
    # Pairs of kind and namespace.
    places: frozenset[tuple[str, str]]
    # Whether they may get the ControlPlane, and so know of controllers, gates and replicas.
    control_plane: bool

    def covers(self, kind: str, namespace: str) -> bool:
        return kind in self.everywhere or (kind, namespace) in self.places

    def namespaces(self, kind: str) -> list[str] | None:
        """The namespaces in which the user may list the kind, or None for all namespaces."""
        return (
            None
            if kind in self.everywhere
            else [namespace for each, namespace in self.places if each == kind]
        )


@dataclass(frozen=True)
class Viewer:
    model: ReadModel
    user: User
    token: str = field(repr=False)
    # True for a socket, which asks again at every tick. False for a single request.
    following: bool = False

    async def may(self, verb: str, kind: Kind, namespace: str = "", name: str = "") -> bool:
        try:
            allowed = await self.model.reviewer.allowed(self.user, verb, kind, namespace, name)
        except ApiError as error:
            raise _cannot_ask(error) from None
        if verb == "list" and namespace:
            self.model.rights.compare(self.user, kind, namespace, allowed)
        return allowed

    async def may_see_control_plane(self) -> bool:
        return await self.may("get", ControlPlane.KIND, name=CONTROL_PLANE_KEY.name)

    async def require_control_plane(self) -> None:
        if not await self.may_see_control_plane():
            raise self.forbidden("get", ControlPlane.KIND)

    def forbidden(self, verb: str, kind: Kind, namespace: str = "") -> Refusal:
        where = f" in the namespace {namespace!r}" if namespace else ""
        return Refusal(
            403, f"{self.user.username} may not {verb} {kind.resource}{where}; ask for a role that allows it"
        )

    async def may_read(self, kind: ShownKind, ref: Ref) -> bool:
        return await self.may("list", kind.kind, ref.namespace) or await self.may("get", kind.kind, *ref.key)

    async def readable(self, ref: Ref) -> Entry | None:
        entry = self.model.objects.entries.get(ref)
        return entry if entry is not None and await self.may_read(entry.kind, ref) else None

    async def listable(self, kind: Kind, namespaces: Iterable[str]) -> set[str] | None:
        """Those of `namespaces` in which they may list the kind, or None if they may in all."""
        if await self.may("list", kind):
            return None
        try:
            return await self.model.rights.listable(self.user, kind, namespaces)
        except ApiError as error:
            raise _cannot_ask(error) from None

    async def rights(self, namespace: str = "") -> Rights:
        """With a `namespace`, only the rights there, and no other namespace is asked about."""
        sees_control_plane, kinds = await self.may_see_control_plane(), list(self.model.kinds)
        if namespace:
            kinds = [each for each in kinds if each.kind.namespaced]
            there = await asyncio.gather(*(self.may("list", each.kind, namespace) for each in kinds))
            return Rights(
                frozenset(),
                frozenset((each.label, namespace) for each in compress(kinds, there)),
                sees_control_plane,
            )
        everywhere, places = set[str](), set[tuple[str, str]]()
        for each in kinds:
            allowed = await self.listable(each.kind, self.model.objects.counts(each.label))
            # There is only one ControlPlane, so whoever may get it may see it in lists too.
            if allowed is None or (sees_control_plane and each.kind == ControlPlane.KIND):
                everywhere.add(each.label)
            else:
                places.update((each.label, namespace) for namespace in allowed)
        return Rights(frozenset(everywhere), frozenset(places), sees_control_plane)

    async def known_namespaces(self) -> set[str]:
        """The namespaces with objects that they are known to see, without a review for any namespace."""
        found = set[str]()
        for each in self.model.kinds:
            occupied = self.model.objects.counts(each.label).keys()
            everywhere = await self.may("list", each.kind)
            found |= occupied if everywhere else occupied & self.model.rights.last_known(self.user, each.kind)
        return found - {""}


async def identify(model: ReadModel, token: str, session: str = "", following: bool = False) -> Viewer:
    if session and model.sign_outs.has_ended(session):
        raise Refusal(401, "this session has been signed out")
    if not token:
        raise Refusal(401, "sign in, or send a Kubernetes token as Authorization: Bearer TOKEN")
    plausible = len(token) <= MAX_TOKEN_BYTES and token.isascii() and token.isprintable()
    try:
        user = await model.reviewer.authenticate(token) if plausible else None
    except ApiError as error:
        raise _cannot_ask(error) from None
    if user is None:
        raise Refusal(401, "the cluster does not accept this token; it may have expired")
    return Viewer(model, user, token, following)


def _cannot_ask(error: ApiError) -> Refusal:
    return Refusal(
        503, f"the Kubernetes API server cannot be asked about access, so nothing is shown: {error}"
    )
