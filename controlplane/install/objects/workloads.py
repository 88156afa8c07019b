"""The Deployments, with their disruption budgets and autoscalers."""

from collections.abc import Sequence
from dataclasses import dataclass

from controlplane.install.installation import (
    MANAGER,
    NAME_LABEL,
    PART_OF,
    PROJECT_PLACEHOLDER,
    VERSION_LABEL,
    WEB,
    WEBHOOK,
    Document,
    Installation,
)
from controlplane.version import version
from reconcilers.runtime.sdk.feature import Workload
from reconcilers.runtime.sdk.settings import NAMESPACE, Settings

HTTP_PORT = 8080
MANAGER_PORT = 8081
METRICS_PORT = 9090
OIDC_SECRET = "pilothouse-oidc"

_USER = 65532
_TOKEN_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"
_SIDECAR_TOKEN_FOLDER = "/var/run/pilothouse/web-token"
_SCRATCH = {"emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}
# A pod gets requests for a moment after it is told to stop, until every node has dropped its endpoint.
_LINGER_SECONDS = 5
# What a process takes after its drain, with some to spare.
_AFTER_DRAIN_SECONDS = 15
_OWN_TOKEN = {
    "projected": {
        "sources": [
            {"serviceAccountToken": {"path": "token", "expirationSeconds": 3600}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        ]
    }
}


@dataclass(frozen=True)
class _Process:
    name: str
    args: Sequence[str]
    # The first serves the probes. The one named `metrics` or `https` serves /metrics.
    ports: dict[str, int]
    cpu: str
    memory_mib: int
    memory_limit_mib: int
    needs_project: bool = False
    behind_a_service: bool = True
    # A sidecar's token is not the pod's: the process that `feeds_sidecar` writes it.
    is_sidecar: bool = False
    feeds_sidecar: bool = False
    # A Secret of the user's, whose keys it finds as files in `/etc/<the Secret's name>/`.
    files_secret: str = ""
    drain_seconds: int = 15
    autoscaled: bool = False


def workloads(install: Installation) -> list[Document]:
    web = _web(install)
    pods = {
        MANAGER: [_manager(install), web] if install.web_is_sidecar else [_manager(install)],
        **({} if install.web_is_sidecar else {WEB: [web]}),
        WEBHOOK: [_webhook(install)],
        **{each.name: [_of_feature(install, each)] for each in install.selection.workloads},
    }
    documents = []
    for name, processes in pods.items():
        documents += [_deployment(install, name, processes), _disruption_budget(install, name)]
    return [*documents, *(_autoscaler(install, name) for name, each in pods.items() if each[0].autoscaled)]


def _manager(install: Installation) -> _Process:
    args = ["runcontrollers", f"--address=:{MANAGER_PORT}", *install.selection_flags]
    if install.per_controller:
        args.append("--use-service-account-credentials")
    if install.web_is_sidecar:
        args.append(f"--sidecar-token-dir={_SIDECAR_TOKEN_FOLDER}")
    ports = {"metrics": MANAGER_PORT}
    return _Process(
        "manager",
        args,
        ports,
        "200m",
        256,
        1024,
        install.needs_project or install.project != PROJECT_PLACEHOLDER,
        behind_a_service=False,
        feeds_sidecar=install.web_is_sidecar,
    )


def _web(install: Installation) -> _Process:
    args = ["runweb", f"--address=:{HTTP_PORT}", *(["--sidecar"] if install.web_is_sidecar else [])]
    files = OIDC_SECRET if install.single_sign_on else ""
    return _Process(
        "web",
        args,
        {"http": HTTP_PORT},
        "50m",
        192,
        1024,
        is_sidecar=install.web_is_sidecar,
        files_secret=files,
    )


def _webhook(install: Installation) -> _Process:
    args = ["runwebhook", f"--address=:{install.webhook_port}", *install.selection_flags]
    return _Process("webhook", args, {"https": install.webhook_port}, "100m", 160, 512)


def _of_feature(install: Installation, workload: Workload) -> _Process:
    settings = Settings(install.settings)
    return _Process(
        workload.role,
        [workload.command, f"--address=:{HTTP_PORT}", f"--metrics-address=:{METRICS_PORT}"],
        {"http": HTTP_PORT, "metrics": METRICS_PORT},
        workload.cpu,
        workload.memory_mib,
        workload.memory_limit_mib(settings),
        workload.needs_project,
        drain_seconds=workload.drain_seconds(settings),
        autoscaled=True,
    )


def job(install: Installation, name: str, args: Sequence[str]) -> Document:
    """Runs one command to its end, as the ServiceAccount `name`."""
    process = _Process(args[0], args, {}, "100m", 160, 512, behind_a_service=False)
    pod = _pod(install, name, [process]) | {"restartPolicy": "Never"}
    return install.document("batch/v1", "Job", name, spec={"backoffLimit": 3, "template": {"spec": pod}})


def _pod(install: Installation, name: str, processes: list[_Process]) -> Document:
    drain_seconds = max(each.drain_seconds for each in processes)
    return {
        "serviceAccountName": name,
        # Each container mounts its own token, and no other.
        "automountServiceAccountToken": False,
        # Our Services would add variables that look like our settings.
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": _LINGER_SECONDS + drain_seconds + _AFTER_DRAIN_SECONDS,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_container(install, each) for each in processes],
        "volumes": [volume for each in processes for volume in _volumes(each)],
    }


def _deployment(install: Installation, name: str, processes: list[_Process]) -> Document:
    selector = {"matchLabels": {NAME_LABEL: name}}
    pod = _pod(install, name, processes)
    pod["topologySpreadConstraints"] = [
        {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}
        for key in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")
    ]
    labels = {NAME_LABEL: name, **PART_OF, **({VERSION_LABEL: version()} if version() else {})}
    annotations = {"kubectl.kubernetes.io/default-container": processes[0].name, **_scraping(processes[0])}
    spec = {
        # The autoscaler owns the count, and an upgrade must not reset it.
        **({} if processes[0].autoscaled else {"replicas": 2}),
        "selector": selector,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
    }
    deployment = install.document("apps/v1", "Deployment", name, spec=spec)
    deployment["metadata"]["labels"] = labels
    return deployment


def _container(install: Installation, process: _Process) -> Document:
    env = {NAMESPACE.name: install.namespace, **install.settings}
    if process.needs_project:
        env["GOOGLE_CLOUD_PROJECT"] = install.project
    files = process.files_secret
    linger = {"lifecycle": {"preStop": {"sleep": {"seconds": _LINGER_SECONDS}}}}
    return {
        "name": process.name,
        "image": install.image,
        "command": ["pilothouse"],
        "args": list(process.args),
        # The kubelet would expand $(NAME).
        "env": [{"name": name, "value": value.replace("$", "$$")} for name, value in env.items()],
        **(_serving(process) if process.ports else {}),
        **(linger if process.behind_a_service else {}),
        # No CPU limit: a process uses one core at most, and a throttled leader misses its Lease.
        "resources": {
            "requests": {"cpu": process.cpu, "memory": f"{process.memory_mib}Mi"},
            "limits": {"memory": f"{process.memory_limit_mib}Mi"},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": f"{process.name}-token", "mountPath": _TOKEN_FOLDER, "readOnly": True},
            {"name": f"{process.name}-tmp", "mountPath": "/tmp"},
            *([{"name": "web-token", "mountPath": _SIDECAR_TOKEN_FOLDER}] if process.feeds_sidecar else []),
            *([{"name": files, "mountPath": f"/etc/{files}", "readOnly": True}] if files else []),
        ],
    }


def _serving(process: _Process) -> Document:
    return {
        "ports": [{"name": name, "containerPort": port} for name, port in process.ports.items()],
        "startupProbe": _probe(process, "/healthz", seconds=2, failures=150),
        "livenessProbe": _probe(process, "/healthz", seconds=10, failures=6),
        "readinessProbe": _probe(process, "/readyz", seconds=5, failures=3),
    }


def _volumes(process: _Process) -> list[Document]:
    files = process.files_secret
    return [
        {"name": f"{process.name}-token", **(_SCRATCH if process.is_sidecar else _OWN_TOKEN)},
        {"name": f"{process.name}-tmp", **_SCRATCH},
        *([{"name": files, "secret": {"secretName": files, "optional": True}}] if files else []),
    ]


def _probe(process: _Process, path: str, *, seconds: int, failures: int) -> Document:
    port = next(iter(process.ports))
    request = {"path": path, "port": port, "scheme": "HTTPS" if port == "https" else "HTTP"}
    return {"httpGet": request, "periodSeconds": seconds, "timeoutSeconds": 5, "failureThreshold": failures}


def _scraping(process: _Process) -> dict[str, str]:
    for name, scheme in (("metrics", "http"), ("https", "https")):
        if name in process.ports:
            hints = {"scrape": "true", "port": str(process.ports[name]), "scheme": scheme}
            return {f"prometheus.io/{key}": value for key, value in hints.items()}
    return {}


def _disruption_budget(install: Installation, name: str) -> Document:
    spec = {
        "maxUnavailable": 1,
        "selector": {"matchLabels": {NAME_LABEL: name}},
        # A pod that never got ready must not hold up the drain of its node.
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return install.document("policy/v1", "PodDisruptionBudget", name, spec=spec)


def _autoscaler(install: Installation, name: str) -> Document:
    # 600m is 60% of the one core that a replica can use, whatever its request is changed to.
    cpu = {"name": "cpu", "target": {"type": "AverageValue", "averageValue": "600m"}}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "minReplicas": 2,
        "maxReplicas": 10,
        "metrics": [{"type": "Resource", "resource": cpu}],
    }
    return install.document("autoscaling/v2", "HorizontalPodAutoscaler", name, spec=spec)
