"""Cleans up the children that lie outside their owner's namespace, where Kubernetes' garbage collector cannot.

Before such a child is made, the owner gets its name in an annotation, and a finalizer of the same name.
Anyone who may edit the owner can write that annotation, so a child is deleted only if it names this owner itself.
"""

from reconcilers.kube.objects import Key, Kind
from reconcilers.runtime.loop.state import PassState
from reconcilers.runtime.sdk.children import owned_by


def _listed(state: PassState) -> list[str]:
    return state.object.metadata.annotations.get(state.descriptor.children_finalizer, "").split()


async def remember(state: PassState, kind: Kind, key: Key) -> None:
    # A pass may ensure several children at once, and each write is guarded by the owner's version.
    async with state.metadata_lock:
        entry, finalizer = f"{kind.resource}/{key.namespace}/{key.name}", state.descriptor.children_finalizer
        listed, finalizers = _listed(state), state.object.metadata.finalizers
        if state.object.deleting or (entry in listed and finalizer in finalizers):
            return
        annotations = {finalizer: " ".join(sorted({*listed, entry}))}
        await state.patch_metadata(
            {"annotations": annotations, "finalizers": list(dict.fromkeys([*finalizers, finalizer]))}
        )


async def delete_all(state: PassState) -> None:
    client, shapes = state.wiring.env.client, {each.KIND.resource: each for each in state.descriptor.kinds}
    for entry in _listed(state):
        resource, _, place = entry.partition("/")
        key = Key(*place.partition("/")[::2])
        child = await client.get(shapes[resource], key) if resource in shapes else None
        if child is not None and owned_by(child, state.object):
            await client.delete(child.KIND, key, uid=child.metadata.uid)
