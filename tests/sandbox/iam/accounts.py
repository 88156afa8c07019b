"""Service accounts, what each may do where, and the access tokens that they hold."""

import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from controlplane.sandbox.emulator import Code, Refusal
from tests.sandbox.iam.permissions import ROLES, Need

TOKEN_PREFIX = "sandbox-token."


class _Token(NamedTuple):
    account: str
    # In Unix seconds.
    expires: float


class Accounts:
    def __init__(self) -> None:
        self.token_seconds = 3600
        # The account of each token that was handed out, in order.
        self.issued: list[str] = []
        # The permissions that each account has made use of, and what it was refused.
        self.used: defaultdict[str, set[str]] = defaultdict(set)
        self.denied: defaultdict[str, set[Need]] = defaultdict(set)
        self._tokens: dict[str, _Token] = {}
        # By account, then by permission: the resources that it is granted on.
        self._grants: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._lock = threading.RLock()

    def grant(self, account: str, resource: str, granted: Iterable[str]) -> None:
        """Grants roles and permissions on a resource, such as `projects/p`, and so on all that lies in it."""
        with self._lock:
            for each in granted:
                for permission in ROLES[each] if each.startswith("roles/") else (each,):
                    self._grants[account][permission].add(resource)

    def withdraw(self, account: str, permission: str) -> None:
        with self._lock:
            del self._grants[account][permission]

    def holds(self, account: str, need: Need) -> bool:
        with self._lock:
            return any(
                f"{need.resource}/".startswith(f"{each}/") for each in self._grants[account][need.permission]
            )

    def authorize(self, account: str, need: Need) -> None:
        with self._lock:
            if not self.holds(account, need):
                self.denied[account].add(need)
                message = f"Permission '{need.permission}' denied on '{need.resource}' (or it may not exist)."
                raise Refusal(Code.PERMISSION_DENIED, message)
            self.used[account].add(need.permission)

    def issue(self, account: str) -> tuple[str, int]:
        """A new token, and for how many seconds it lasts."""
        token, seconds = TOKEN_PREFIX + secrets.token_urlsafe(160), self.token_seconds
        with self._lock:
            self._tokens[token] = _Token(account, time.time() + seconds)
            self.issued.append(account)
        return token, seconds

    def revoke_tokens(self, account: str) -> None:
        """Ends its tokens early. Whoever holds one still takes it for valid."""
        with self._lock:
            self._tokens = {token: each for token, each in self._tokens.items() if each.account != account}

    def authenticate(self, authorization: str) -> str:
        """The account that sent this Authorization header."""
        scheme, _, token = authorization.partition(" ")
        known = self._tokens.get(token) if scheme == "Bearer" else None
        if known is None or known.expires <= time.time():
            raise Refusal(Code.UNAUTHENTICATED, "Request had invalid authentication credentials.")
        return known.account
