"""Where each of Google's APIs is: at its usual host, at one that a setting names, or at an emulator."""

import re
from typing import NamedTuple

from reconcilers.api import Setting

_ADDRESS = re.compile(
    r"(?P<host>[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?|\[[0-9A-Fa-f:]+\])(:(?P<port>[0-9]{1,5}))?"
)


def _address(text: str) -> str:
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < int(match["port"] or 443) < 65536:
        raise ValueError("write HOST or HOST:PORT, with no scheme and no path")
    return f"{match['host']}:{match['port'] or 443}"


def _endpoint(name: str, host: str, what: str) -> Setting[str]:
    return Setting(
        f"PILOTHOUSE_{name}_ENDPOINT", f"{host}.googleapis.com", f"HOST or HOST:PORT of {what}.", _address
    )


class Api(NamedTuple):
    endpoint: Setting[str]
    # If it is set, it wins over `endpoint`, and calls go there with no TLS and no token.
    emulator: Setting[str]


PUBSUB = Api(
    _endpoint("PUBSUB", "pubsub", "Pub/Sub, such as a regional or a private endpoint"),
    Setting("PUBSUB_EMULATOR_HOST", "", "HOST:PORT of a Pub/Sub emulator to use instead.", str),
)
# Google knows nothing of an emulator's queues, so their metrics are asked of that emulator.
MONITORING = Api(_endpoint("MONITORING", "monitoring", "Cloud Monitoring"), PUBSUB.emulator)
ALLOYDB = Api(
    _endpoint("ALLOYDB", "alloydb", "the AlloyDB Admin API"),
    Setting("ALLOYDB_EMULATOR_HOST", "", "HOST:PORT of an AlloyDB emulator to use instead.", str),
)
REST_EMULATOR = Setting(
    "PILOTHOUSE_REST_EMULATOR_HOST",
    "",
    "HOST:PORT of an emulator of Cloud Storage, Cloud Logging and Cloud Scheduler to use instead.",
    str,
)
STORAGE = Api(_endpoint("STORAGE", "storage", "Cloud Storage"), REST_EMULATOR)
LOGGING = Api(_endpoint("LOGGING", "logging", "Cloud Logging"), REST_EMULATOR)
SCHEDULER = Api(
    _endpoint("SCHEDULER", "cloudscheduler", "Cloud Scheduler, which `doctor` asks for left-over jobs"),
    REST_EMULATOR,
)
RESOURCE_MANAGER_ENDPOINT = _endpoint(
    "RESOURCE_MANAGER", "cloudresourcemanager", "Resource Manager, which `doctor` asks about permissions"
)
IAM_CREDENTIALS_ENDPOINT = _endpoint(
    "IAM_CREDENTIALS", "iamcredentials", "the API through which `doctor` impersonates an account"
)
SERVICE_USAGE_ENDPOINT = _endpoint(
    "SERVICE_USAGE", "serviceusage", "the API that tells `doctor` which are enabled"
)

_OF_DOCTOR = (RESOURCE_MANAGER_ENDPOINT, IAM_CREDENTIALS_ENDPOINT, SERVICE_USAGE_ENDPOINT)
PUBSUB_SETTINGS = (*PUBSUB, MONITORING.endpoint, *_OF_DOCTOR)
ALLOYDB_SETTINGS = (*ALLOYDB, *_OF_DOCTOR)
