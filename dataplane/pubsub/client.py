"""Joins the publisher and the receivers into the interface of `dataplane.pubsub.queues`."""

from dataplane.pubsub.publisher import Publisher
from dataplane.pubsub.queues import Flow, Handler, Receiver
from dataplane.pubsub.receiver import StreamingReceiver


class PubSubQueues(Publisher):
    def receiver(self, subscription: str, handler: Handler, flow: Flow) -> Receiver:
        return StreamingReceiver(self._pubsub, subscription, handler, flow)
