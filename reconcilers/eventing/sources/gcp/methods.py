"""The calls that sources make outside Pub/Sub, each with the permission that it takes."""

from functools import partial

from reconcilers.cloud.endpoints import LOGGING, SCHEDULER, STORAGE
from reconcilers.cloud.rest import Method

_storage = partial(Method, "Cloud Storage", STORAGE)
_NOTIFICATIONS = "/storage/v1/b/{}/notificationConfigs"
GET_BUCKET = _storage("GET", "/storage/v1/b/{}", "storage.buckets.get")
GET_SERVICE_AGENT = _storage("GET", "/storage/v1/projects/{}/serviceAccount", "resourcemanager.projects.get")
LIST_NOTIFICATIONS = _storage("GET", _NOTIFICATIONS, "storage.buckets.get")
CREATE_NOTIFICATION = _storage("POST", _NOTIFICATIONS, "storage.buckets.update")
DELETE_NOTIFICATION = _storage("DELETE", _NOTIFICATIONS + "/{}", "storage.buckets.update")

_logging = partial(Method, "Cloud Logging", LOGGING)
GET_SINK = _logging("GET", "/v2/projects/{}/sinks/{}", "logging.sinks.get")
CREATE_SINK = _logging("POST", "/v2/projects/{}/sinks", "logging.sinks.create")
UPDATE_SINK = _logging("PATCH", "/v2/projects/{}/sinks/{}", "logging.sinks.update")
DELETE_SINK = _logging("DELETE", "/v2/projects/{}/sinks/{}", "logging.sinks.delete")

# Only `doctor` makes these.
_scheduler = partial(Method, "Cloud Scheduler", SCHEDULER)
LIST_LOCATIONS = _scheduler("GET", "/v1/projects/{}/locations", "cloudscheduler.locations.list")
LIST_JOBS = _scheduler("GET", "/v1/projects/{}/locations/{}/jobs", "cloudscheduler.jobs.list")
