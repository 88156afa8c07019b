"""cloudbuildsource-controller: subscribes a CloudBuildSource to the topic on which its project announces builds."""

from typing import ClassVar

from reconcilers.api import Context, Kind
from reconcilers.eventing.settings import SOURCE_POLICY
from reconcilers.eventing.sources.admission import validate_google_source
from reconcilers.eventing.sources.gcp.adapter import SUBSCRIPTION_READY, google_controller, project_of
from reconcilers.eventing.sources.gcp.pulling import OnUsersTopic
from reconcilers.eventing.sources.types import GoogleSource, google_attributes, google_kind


class CloudBuildSource(GoogleSource, frozen=True):
    KIND: ClassVar[Kind] = google_kind("CloudBuildSource")


class CloudBuild(OnUsersTopic[CloudBuildSource]):
    kind = CloudBuildSource

    def topic(self, source: CloudBuildSource) -> str:
        return "cloud-builds"

    def attributes(self, ctx: Context, source: CloudBuildSource) -> dict[str, str]:
        """The data plane adds each build's ID to the source."""
        builds = f"//cloudbuild.googleapis.com/projects/{project_of(ctx, source)}/builds"
        return google_attributes("cloudbuild", "google.cloud.cloudbuild.build.v1.statusChanged", builds)


CLOUD_BUILD_SOURCE = google_controller(
    CloudBuild(),
    validate_google_source,
    summary="Subscribes each CloudBuildSource to its project's topic cloud-builds.",
    conditions=(SUBSCRIPTION_READY,),
    sections=(SOURCE_POLICY,),
    next_steps={
        "TopicNotFound": (
            "Cloud Build publishes only once the topic exists. In the project that the message names, run: "
            "gcloud pubsub topics create cloud-builds"
        )
    },
)
