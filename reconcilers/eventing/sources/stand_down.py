"""Tells whether Knative Eventing or knative-gcp runs the sources here. Their CRDs prove nothing: we install the same.

Only their own namespaces count. Otherwise any tenant could stop all sources with a Deployment of the right name.
"""

from collections.abc import Awaitable, Callable, Sequence

from reconcilers.api import Deployment, Key, Read, Reader, StandDown, Watch

KNATIVE_EVENTING = tuple(
    Key("knative-eventing", name) for name in ("eventing-controller", "pingsource-mt-adapter")
)
KNATIVE_GCP = tuple(Key(namespace, "controller") for namespace in ("cloud-run-events", "events-system"))


def running(deployment: Deployment | None) -> bool:
    return deployment is not None and deployment.spec.replicas > 0


def reads_of(deployments: Sequence[Key]) -> Read:
    return Read(Deployment, Watch.BY_NAME, names=tuple(sorted({each.name for each in deployments})))


def stand_down_for(deployments: Sequence[Key], claim: str) -> Callable[[Reader], Awaitable[StandDown | None]]:
    async def stand_down(reader: Reader) -> StandDown | None:
        for key in deployments:
            if running(await reader.get(Deployment, key.name, key.namespace, view=running)):
                return StandDown(f"{claim}: the Deployment {key} has replicas")
        return None

    return stand_down
