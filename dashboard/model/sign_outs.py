"""Tells every web replica that a browser's session has ended.

Replicas share no store, so the word travels as a Kubernetes Event, which the API server deletes after a while.
It names the session by a hash, and holds no credential.
"""

import hashlib
import time
from collections.abc import Callable

import structlog
from cachetools import FIFOCache

from reconcilers.kube.client import Client
from reconcilers.kube.core import Event
from reconcilers.kube.errors import ApiError
from reconcilers.kube.informer import Informer
from reconcilers.kube.objects import Key
from reconcilers.runtime.process import clock

log = structlog.get_logger()

_REASON = "SignedOut"
_MAX_REMEMBERED = 10_000
_MAX_A_MINUTE = 20


class SignOuts:
    def __init__(self, client: Client, namespace: str, on_change: Callable[[], None]) -> None:
        self.watch = Informer(client, Event, (namespace,), fields=f"reason={_REASON}")
        self.watch.subscribe(lambda _old, new: self._remember(new.metadata.name) if new else None)
        self._client = client
        self._namespace = namespace
        self._on_change = on_change
        self._ended = FIFOCache[str, None](_MAX_REMEMBERED)
        self._minute = 0
        self._announced: dict[str, int] = {}

    def has_ended(self, session: str) -> bool:
        return _name(session) in self._ended

    async def end(self, session: str, user: str) -> None:
        self._remember(_name(session))
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._announced = minute, {}
        # No user may fill the API server with these.
        self._announced[user] = self._announced.get(user, 0) + 1
        if self._announced[user] > _MAX_A_MINUTE:
            return
        event = {
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Service",
                "namespace": self._namespace,
                "name": "pilothouse-web",
            },
            "type": "Normal",
            "reason": _REASON,
            "message": f"{user} signed out of the dashboard",
            "firstTimestamp": clock.timestamp(),
            "lastTimestamp": clock.timestamp(),
            "source": {"component": "pilothouse-dashboard"},
        }
        try:
            await self._client.create(Event, Key(self._namespace, _name(session)), event)
        except ApiError as error:
            log.warning("cannot tell other replicas of a sign-out", error=str(error))

    def _remember(self, name: str) -> None:
        self._ended[name] = None
        self._on_change()


def _name(session: str) -> str:
    return "pilothouse-session." + hashlib.sha256(session.encode(errors="replace")).hexdigest()[:32]
