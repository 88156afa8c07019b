"""Documents of Channels, and what Knative's controller writes into them."""

import uuid

import yaml

from reconcilers.eventing.types import Channel

CHANNEL = Channel.KIND.resource
CHANNELS = {"apiVersion": Channel.KIND.api_version, "kind": "Channel"}


def channel_document(namespace, name, *subscribers, annotations=None, **spec):
    metadata = {"name": name, "namespace": namespace, "annotations": annotations or {}}
    return CHANNELS | {"metadata": metadata, "spec": {"subscribers": list(subscribers), **spec}}


def subscriber(name, uri=None, **fields):
    """As Knative's controller writes it for a Subscription."""
    entry = {"uid": str(uuid.uuid4()), "generation": 1, "name": name, **fields}
    return entry | ({"subscriberUri": uri} if uri else {})


def channel_queue_id(channel, entry=None):
    namespace, name, uid = (channel["metadata"][each] for each in ("namespace", "name", "uid"))
    return f"cre-sub_{namespace}_{name}_{entry['uid']}" if entry else f"cre-ch_{namespace}_{name}_{uid}"


def original_crd():
    """Ours, cut down to the fields that knative-gcp's has."""
    crd = yaml.safe_load(yaml.dump(yaml.safe_load(Channel.KIND.crd.read_text()), Dumper=_Unshared))
    spec, status = map(
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"].get, ("spec", "status")
    )
    entry = _keep(spec, "subscribers")["subscribers"]["items"]
    delivery = _keep(entry, "uid generation subscriberUri replyUri delivery")["delivery"]
    _keep(_keep(delivery, "deadLetterSink retry backoffPolicy backoffDelay")["deadLetterSink"], "ref uri")
    fields = _keep(status, "observedGeneration conditions address subscribers projectId topicId")
    _keep(fields["address"], "url")
    _keep(fields["subscribers"]["items"], "uid observedGeneration ready message")
    return crd


class _Unshared(yaml.SafeDumper):
    def ignore_aliases(self, data):
        return True


def _keep(schema, names):
    schema.pop("x-kubernetes-preserve-unknown-fields", None)
    schema["properties"] = {name: schema["properties"][name] for name in names.split()}
    return schema["properties"]
