"""What a call to Google raises, and what a user can do about Google's errors."""

import re

# In place of a gRPC status, for a call that was not sent because signing in failed.
NO_TOKEN = "NO_TOKEN"


class GoogleError(Exception):
    """`code` is the name of a gRPC status, such as `UNAVAILABLE`. The text holds Google's own message."""

    def __init__(self, code: str, message: str, service: str = "Pub/Sub", permission: str = "") -> None:
        super().__init__(message if code == NO_TOKEN else f"{service} answered {code}: {message}")
        self.code = code
        self.detail = message
        # What the call takes, where the service's message may not say.
        self.permission = permission


class PubSubError(GoogleError):
    pass


class Missing(PubSubError):
    """NOT_FOUND."""


class Exists(PubSubError):
    """ALREADY_EXISTS."""


def pubsub_error(code: str, message: str, permission: str = "") -> PubSubError:
    return {"NOT_FOUND": Missing, "ALREADY_EXISTS": Exists}.get(code, PubSubError)(
        code, message, permission=permission
    )


def google_step(message: str, service: str, role: str = "manager") -> str:
    """What to do about the answer of Google's that a condition quotes. Empty if it quotes none that says."""
    code = re.search(
        r"\b(UNAVAILABLE|INTERNAL|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|PERMISSION_DENIED|UNAUTHENTICATED)\b",
        message,
    )
    if "cannot sign in to Google" in message or (
        code and code[0] in ("PERMISSION_DENIED", "UNAUTHENTICATED")
    ):
        return (
            f"The Google account of pilothouse-{role} cannot sign in, or lacks a permission. To see which role to "
            f"give it, run in its pod: pilothouse doctor --checks=google-{role}"
        )
    if code and code[0] == "RESOURCE_EXHAUSTED":
        return f"A quota of {service} is used up. Free some of it or have it raised, and the call is tried again."
    if code:
        return (
            f"{service} fails or does not answer, and nothing is wrong with this object. It is tried again by itself. "
            "If that lasts, check Google Cloud's status and the network."
        )
    return ""
