"""Asks Google whether the APIs that we need are enabled in the project, and which permissions an identity holds."""

import os
from collections.abc import Mapping
from typing import Any

from controlplane.doctor.findings import some
from controlplane.install.installation import MANAGER, PROJECT_PLACEHOLDER, Installation
from reconcilers.api import ConfigurationError, Settings
from reconcilers.cloud.credentials import Headers, SignedIn, any_emulator, find_credentials, sign_in
from reconcilers.cloud.endpoints import (
    IAM_CREDENTIALS_ENDPOINT,
    RESOURCE_MANAGER_ENDPOINT,
    SERVICE_USAGE_ENDPOINT,
)
from reconcilers.runtime.sdk.feature import Finding, Workload

_METHOD = "/google.cloud.resourcemanager.v3.Projects/TestIamPermissions"
_GET_SERVICE = "/google.api.serviceusage.v1.ServiceUsage/GetService"
# The number of a Service's `state`, and its value ENABLED.
_ENABLED = (4, 2)


def check_apis(install: Installation) -> Finding:
    import grpc

    selection, project = install.selection, install.project
    needed = [name for each in selection.enabled for name in each.cloud_permissions]
    if not needed or project == PROJECT_PLACEHOLDER:
        return Finding("skipped", "no project was given" if needed else "these flags need no API")
    needed += (name for each in selection.features for name in each.optional_cloud_permissions)
    apis = sorted({f"{each.partition('.')[0]}.googleapis.com" for each in needed})
    try:
        off = disabled_apis(Settings(os.environ, project), apis)
    except ConfigurationError as error:
        return Finding("skipped", f"cannot tell whether {some(apis)} are enabled: {error}")
    except grpc.RpcError as error:
        return Finding("skipped", f"cannot tell whether {some(apis)} are enabled: {error.details()}")
    if off:
        fix = f"gcloud services enable {' '.join(off)} --project={project}"
        return Finding("failed", f"not enabled in {project}: {some(off)}", fix)
    return Finding("ok", f"enabled in {project}: {some(apis)}")


def disabled_apis(settings: Settings, apis: list[str]) -> list[str]:
    emulator = any_emulator(settings.environ)
    token = () if emulator else sign_in(find_credentials()).headers
    address = emulator or settings[SERVICE_USAGE_ENDPOINT]
    return [each for each in apis if not _is_enabled(address, token, settings.project, each)]


def _is_enabled(address: str, token: Headers, project: str, api: str) -> bool:
    """Without Google's client for this one call: the request is a name, and we need one field of the answer."""
    from google.protobuf import empty_pb2, unknown_fields, wrappers_pb2

    name = f"projects/{project}/services/{api}"
    service = _call(
        address, token, _GET_SERVICE, f"name={name}", wrappers_pb2.StringValue(value=name), empty_pb2.Empty
    )
    fields: Any = unknown_fields.UnknownFieldSet(service)
    return any((each.field_number, each.data) == _ENABLED for each in fields)


def check_manager(install: Installation) -> Finding:
    selection = install.selection
    roles = {name: role for each in selection.features for name, role in each.cloud_roles.items()}
    needed = sorted({name for each in selection.enabled for name in each.cloud_permissions})
    optional = {
        name: loss for each in selection.features for name, loss in each.optional_cloud_permissions.items()
    }
    advice = {each: roles.get(each) or roles.get(each.partition(".")[0], "") for each in (*needed, *optional)}
    return _check(install, MANAGER, advice, optional)


def check_workload(install: Installation, workload: Workload) -> Finding:
    installed = workload in install.selection.workloads
    return _check(install, workload.name, workload.cloud_permissions if installed else {})


def _check(
    install: Installation, workload: str, needed: Mapping[str, str], optional: Mapping[str, str] = {}
) -> Finding:
    """`needed` has each permission's role to advise, if any. `optional` has what is lost without some."""
    # Google's packages are slow to import, and the other checks do without them.
    import grpc

    if not needed:
        return Finding("skipped", f"{workload} needs no permission with these flags")
    project, account = install.project, install.google_accounts.get(workload, "")
    if project == PROJECT_PLACEHOLDER:
        return Finding("failed", "no project was given", "give --project, or --cloud-provider=none")
    emulator = any_emulator(os.environ)
    settings = Settings(os.environ)
    address, iam_endpoint = (
        emulator or settings[RESOURCE_MANAGER_ENDPOINT],
        settings[IAM_CREDENTIALS_ENDPOINT],
    )
    try:
        identity = (
            SignedIn((), 0, account) if emulator else sign_in(find_credentials(), account, iam_endpoint)
        )
    except ConfigurationError as error:
        return Finding("failed", str(error), _how_to_sign_in(install, workload, account))
    account = identity.account
    try:
        held = _held(address, identity.headers, project, list(needed))
    except grpc.RpcError as error:
        if emulator and error.code() is grpc.StatusCode.UNIMPLEMENTED:
            return Finding("skipped", f"the emulator at {emulator} has no permissions")
        fix = "check --project and the network, and run `gcloud services enable cloudresourcemanager.googleapis.com`"
        return Finding("failed", f"cannot ask about {project}: {error.code().name}: {error.details()}", fix)
    who = f"the emulator at {emulator}" if emulator else account or "the identity that doctor runs as"
    if missing := {each: role for each, role in needed.items() if each not in held}:
        message = f"{workload} needs {some(missing, len(missing))} in {project}, which {who} lacks"
        if missing.keys() <= optional.keys():
            message += ", so " + " and ".join(optional[each] for each in missing)
            return Finding("warning", message, _grants(project, account, missing))
        return Finding("failed", message, _grants(project, account, missing))
    return Finding("ok", f"{who} has all {len(needed)} permissions that {workload} needs in {project}")


def _how_to_sign_in(install: Installation, workload: str, impersonated: str) -> str:
    login = "run `gcloud auth application-default login`"
    if impersonated:
        return f"{login}, as someone with roles/iam.serviceAccountTokenCreator on {impersonated}"
    member = f"serviceAccount:{install.project}.svc.id.goog[{install.namespace}/{workload}]"
    return (
        f"in a pod, give {member} roles/iam.workloadIdentityUser on its Google account, "
        f"or replace the key in GOOGLE_APPLICATION_CREDENTIALS; elsewhere, {login}"
    )


def _held(address: str, token: Headers, project: str, permissions: list[str]) -> set[str]:
    from google.iam.v1 import iam_policy_pb2 as iam  # type: ignore[import-untyped]

    request = iam.TestIamPermissionsRequest(resource=f"projects/{project}", permissions=permissions)
    routing = f"resource={request.resource}"
    return set(_call(address, token, _METHOD, routing, request, iam.TestIamPermissionsResponse).permissions)


def _call(address: str, token: Headers, method: str, routing: str, request: Any, answer: Any) -> Any:
    """With no token, `address` is an emulator's."""
    import grpc

    channel = (
        grpc.secure_channel(address, grpc.ssl_channel_credentials())
        if token
        else grpc.insecure_channel(address)
    )
    with channel:
        ask = channel.unary_unary(method, type(request).SerializeToString, answer.FromString)
        return ask(request, timeout=20, metadata=(("x-goog-request-params", routing), *token))


def _grants(project: str, account: str, missing: Mapping[str, str]) -> str:
    member = f"serviceAccount:{account}" if account else "MEMBER"
    steps = (
        f"gcloud projects add-iam-policy-binding {project} --member={member} --role={role}"
        if role
        else f"grant {member} a role that has {each}"
        for each, role in missing.items()
    )
    return "; ".join(dict.fromkeys(steps))
