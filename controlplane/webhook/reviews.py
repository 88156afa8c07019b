"""AdmissionReview, `admission.k8s.io/v1`, as it is on the wire."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from reconcilers.kube.decoding import shallow
from reconcilers.kube.objects import FieldError, Value

_NULL = msgspec.Raw(b"null")
_MAX_CAUSES = 200
_MAX_TEXT = 1000
# Cutting a body down to a depth that can be read costs time for each bracket and string.
_MAX_TOKENS_IF_DEEP = 200_000


class GroupVersionKind(Value, frozen=True):
    group: str = ""
    version: str = ""
    kind: str = ""


class UserInfo(Value, frozen=True):
    username: str = ""


class Request(Value, frozen=True):
    uid: str
    kind: GroupVersionKind = GroupVersionKind()
    namespace: str = ""
    name: str = ""
    operation: str = ""
    sub_resource: str = ""
    user_info: UserInfo = UserInfo()
    object: msgspec.Raw = _NULL
    old_object: msgspec.Raw = _NULL


class Response(Value, frozen=True):
    uid: str
    allowed: bool
    status: dict[str, Any] | None = None
    patch: bytes | None = None
    patch_type: str = ""
    warnings: tuple[str, ...] = ()


class _Question(Value, frozen=True):
    request: Request
    api_version: Literal["admission.k8s.io/v1"] = "admission.k8s.io/v1"


class _Answer(Value, frozen=True):
    api_version: str
    kind: str
    response: Response


_decode = msgspec.json.Decoder(_Question).decode


def read_request(body: bytes) -> Request:
    """Raises ValueError with what is wrong."""
    try:
        return _decode(body).request
    except RecursionError:
        if sum(map(body.count, b'[]{}"')) > _MAX_TOKENS_IF_DEEP:
            raise ValueError("it is nested too deep") from None
        return _decode(shallow(body)).request


def write_response(response: Response) -> bytes:
    return msgspec.json.encode(_Answer("admission.k8s.io/v1", "AdmissionReview", response))


def patched(request: Request, patch: list[dict[str, Any]]) -> Response:
    return Response(request.uid, True, patch=msgspec.json.encode(patch), patch_type="JSONPatch")


def refused(uid: str, code: int, reason: str, message: str, **more: Any) -> Response:
    return Response(
        uid, False, {"status": "Failure", "code": code, "reason": reason, "message": message, **more}
    )


def invalid(request: Request, name: str, errors: Sequence[FieldError]) -> Response:
    """A refusal with the errors twice: kubectl prints only the causes, and most other clients only the message."""
    shown = [FieldError(_cut(each.path), _cut(each.message)) for each in errors[:_MAX_CAUSES]]
    if hidden := len(errors) - len(shown):
        shown.append(FieldError("spec", f"has {hidden} more faults"))
    causes = [{"reason": "FieldValueInvalid", "field": each.path, "message": each.message} for each in shown]
    details = {"group": request.kind.group, "kind": request.kind.kind, "name": name, "causes": causes}
    message = "validation failed: " + "; ".join(map(str, shown))
    return refused(request.uid, 422, "Invalid", message, details=details)


def _cut(text: str) -> str:
    """Shortens a text in the middle, since a message quotes the value first and gives the fix last."""
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[:half]}…{text[-half:]}"
