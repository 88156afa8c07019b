"""The protobuf messages of Pub/Sub and Cloud Monitoring, as far as we use them.

Google's packages define them only together with their clients, which take 25 MiB and a third of a start.
A test holds each field here against Google's own definition.
"""

from functools import cache
from typing import Any

# Each field as `[repeated] TYPE NAME NUMBER`. `map` is from string to string, and an enum is an int32.
PUBSUB = {
    "Topic": "string name 1, map labels 2, MessageStoragePolicy message_storage_policy 3, "
    "Duration message_retention_duration 8",
    "MessageStoragePolicy": "repeated string allowed_persistence_regions 1",
    "GetTopicRequest": "string topic 1",
    "UpdateTopicRequest": "Topic topic 1, FieldMask update_mask 2",
    "DeleteTopicRequest": "string topic 1",
    "ListTopicsRequest": "string project 1, int32 page_size 2, string page_token 3",
    "ListTopicsResponse": "repeated Topic topics 1, string next_page_token 2",
    "Subscription": "string name 1, string topic 2, PushConfig push_config 4, int32 ack_deadline_seconds 5, "
    "bool retain_acked_messages 7, Duration message_retention_duration 8, map labels 9, "
    "bool enable_message_ordering 10, ExpirationPolicy expiration_policy 11, string filter 12, "
    "DeadLetterPolicy dead_letter_policy 13, RetryPolicy retry_policy 14, bool detached 15, "
    "bool enable_exactly_once_delivery 16, Duration topic_message_retention_duration 17",
    "PushConfig": "string push_endpoint 1",
    "ExpirationPolicy": "Duration ttl 1",
    "DeadLetterPolicy": "string dead_letter_topic 1, int32 max_delivery_attempts 2",
    "RetryPolicy": "Duration minimum_backoff 1, Duration maximum_backoff 2",
    "GetSubscriptionRequest": "string subscription 1",
    "UpdateSubscriptionRequest": "Subscription subscription 1, FieldMask update_mask 2",
    "DeleteSubscriptionRequest": "string subscription 1",
    "ListSubscriptionsRequest": "string project 1, int32 page_size 2, string page_token 3",
    "ListSubscriptionsResponse": "repeated Subscription subscriptions 1, string next_page_token 2",
    "Snapshot": "string name 1, string topic 2, Timestamp expire_time 3, map labels 4",
    "CreateSnapshotRequest": "string name 1, string subscription 2, map labels 3",
    "DeleteSnapshotRequest": "string snapshot 1",
    "SeekRequest": "string subscription 1, Timestamp time 2, string snapshot 3",
    "PubsubMessage": "bytes data 1, map attributes 2, string message_id 3, Timestamp publish_time 4, "
    "string ordering_key 5",
    "PublishRequest": "string topic 1, repeated PubsubMessage messages 2",
    "ReceivedMessage": "string ack_id 1, PubsubMessage message 2, int32 delivery_attempt 3",
    "PullRequest": "string subscription 1, bool return_immediately 2, int32 max_messages 3",
    "PullResponse": "repeated ReceivedMessage received_messages 1",
    "AcknowledgeRequest": "string subscription 1, repeated string ack_ids 2",
    "ModifyAckDeadlineRequest": "string subscription 1, int32 ack_deadline_seconds 3, repeated string ack_ids 4",
    "StreamingPullRequest": "string subscription 1, repeated string ack_ids 2, "
    "repeated int32 modify_deadline_seconds 3, repeated string modify_deadline_ack_ids 4, "
    "int32 stream_ack_deadline_seconds 5, string client_id 6, int64 max_outstanding_messages 7, "
    "int64 max_outstanding_bytes 8, int64 protocol_version 10",
    "StreamingPullResponse": "repeated ReceivedMessage received_messages 1, "
    "SubscriptionProperties subscription_properties 4",
    "SubscriptionProperties": "bool exactly_once_delivery_enabled 1, bool message_ordering_enabled 2",
}
MONITORING = {
    "ListTimeSeriesRequest": "string filter 2, TimeInterval interval 4, int32 page_size 8, string page_token 9, "
    "string name 10",
    "ListTimeSeriesResponse": "repeated TimeSeries time_series 1, string next_page_token 2",
    "TimeSeries": "MonitoredResource resource 2, repeated Point points 5",
    "MonitoredResource": "map labels 2",
    "Point": "TimeInterval interval 1, TypedValue value 2",
    "TimeInterval": "Timestamp start_time 1, Timestamp end_time 2",
    "TypedValue": "int64 int64_value 2",
}


def message_class(name: str) -> Any:
    """Such as `PublishRequest`. Fields that it lacks are kept when it is read and written again."""
    return _classes()[name]


@cache
def _classes() -> dict[str, Any]:
    from google.protobuf import (
        descriptor_pb2,
        descriptor_pool,
        duration_pb2,
        field_mask_pb2,
        message_factory,
        timestamp_pb2,
    )

    proto, messages = descriptor_pb2.FieldDescriptorProto, PUBSUB | MONITORING
    imported = [each.DESCRIPTOR.name for each in (duration_pb2, field_mask_pb2, timestamp_pb2)]
    # In a package of ours, so that Google's clients can be loaded beside it.
    file = descriptor_pb2.FileDescriptorProto(
        name="pilothouse.proto", package="pilothouse", syntax="proto3", dependency=imported
    )
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for *repeated, type, field_name, number in map(str.split, fields.split(",")):
            field = message.field.add(name=field_name, number=int(number))
            field.label = proto.LABEL_REPEATED if repeated or type == "map" else proto.LABEL_OPTIONAL
            if type == "map":
                entry = message.nested_type.add(
                    name=f"{field_name.title()}Entry", options={"map_entry": True}
                )
                entry.field.add(name="key", number=1, type=proto.TYPE_STRING)
                entry.field.add(name="value", number=2, type=proto.TYPE_STRING)
                field.type_name = entry.name
            elif type.islower():
                field.type = proto.Type.Value(f"TYPE_{type.upper()}")
            else:
                field.type_name = type if type in messages else f".google.protobuf.{type}"
    built = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return {name: message_factory.GetMessageClass(built.message_types_by_name[name]) for name in messages}
