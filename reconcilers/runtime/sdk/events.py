"""An Event that is stored before the caller goes on, for what must not happen unseen."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from reconcilers.kube.core import Event
from reconcilers.kube.errors import Forbidden, NotFound
from reconcilers.kube.objects import Key, Object
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.sdk.access import Client

MAX_MESSAGE = 1024


async def leave_event(
    client: Client,
    obj: Object,
    reason: str,
    message: str,
    component: str,
    *,
    warning: bool = False,
    lasting: bool = False,
) -> None:
    """Stores a Kubernetes Event on the object, or raises `ApiError`. Unlike `ctx.event`, it folds and drops none."""
    body = event_body(obj, reason, mask_text(message)[:MAX_MESSAGE], component, warning)
    await store_event(client.create, event_key(obj, secrets.token_hex(8)), body, lasting)


async def store_event(
    write: Callable[[type[Event], Key, dict[str, Any]], Awaitable[Event]],
    key: Key,
    body: dict[str, Any],
    lasting: bool,
) -> None:
    try:
        await write(Event, key, body)
    except (Forbidden, NotFound):
        if not lasting:
            raise
        # Kubernetes keeps the Events of an object that is in no namespace in `default`.
        namespace = {"apiVersion": "v1", "kind": "Namespace", "name": key.namespace}
        await write(Event, Key("default", key.name), body | {"involvedObject": namespace})


def event_key(obj: Object, suffix: str) -> Key:
    return Key(obj.metadata.namespace or "default", f"{obj.metadata.name[:200].rstrip('.-')}.{suffix}")


def event_body(obj: Object, reason: str, message: str, component: str, warning: bool) -> dict[str, Any]:
    now = clock.timestamp()
    return {
        "involvedObject": {
            "apiVersion": obj.KIND.api_version,
            "kind": obj.KIND.name,
            "namespace": obj.metadata.namespace,
            "name": obj.metadata.name,
            "uid": obj.metadata.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message,
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "source": {"component": component},
        "reportingComponent": component,
    }
