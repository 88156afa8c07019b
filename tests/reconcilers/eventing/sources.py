"""Documents of each kind of source."""

BROKER = {"apiVersion": "eventing.knative.dev/v1", "kind": "Broker"}
STORAGE, SCHEDULER, BUILD, AUDIT = (
    f"Cloud{each}Source" for each in ("Storage", "Scheduler", "Build", "AuditLogs")
)
SERVICE, METHOD = "pubsub.googleapis.com", "google.pubsub.v1.Publisher.CreateTopic"


def _source(api_version, kind, namespace, name, spec):
    spec = {"sink": {"uri": "http://sink.invalid/"}, **spec}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    }


def ping_source(namespace, name, **spec):
    return _source("sources.knative.dev/v1", "PingSource", namespace, name, spec)


def pubsub_source(namespace, name, topic, **spec):
    return _source(
        "events.cloud.google.com/v1", "CloudPubSubSource", namespace, name, {"topic": topic, **spec}
    )


def subscription_id(document):
    metadata = document["metadata"]
    return f"cre-src_{metadata['namespace']}_{metadata['name']}_{metadata['uid']}"


def google_source(kind, namespace, name, **spec):
    """Valid as it is. A bucket has the source's name, and so has the resource of an audit log."""
    required = {
        STORAGE: {"bucket": name},
        SCHEDULER: {"location": "us-central1", "schedule": "* * * * *", "data": "hello"},
        BUILD: {},
        AUDIT: {"serviceName": SERVICE, "methodName": METHOD, "resourceName": name},
    }
    return _source("events.cloud.google.com/v1", kind, namespace, name, required[kind] | spec)
