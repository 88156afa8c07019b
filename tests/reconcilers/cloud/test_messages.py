import pytest
from google.cloud import monitoring_v3
from google.pubsub_v1 import types as pubsub_v1

from reconcilers.cloud.messages import MONITORING, PUBSUB, message_class


def assert_is_part_of(ours, theirs):
    assert ours.name == theirs.name
    for field in ours.fields:
        other = theirs.fields_by_name[field.name]
        assert (field.number, field.type, field.is_repeated) == (other.number, other.type, other.is_repeated)
        if field.message_type:
            assert_is_part_of(field.message_type, other.message_type)


@pytest.mark.parametrize(("table", "library"), [(PUBSUB, pubsub_v1), (MONITORING, monitoring_v3)])
def test_each_field_is_as_google_defines_it(table, library):
    # The others are parts of these.
    for name in (each for each in table if each.endswith(("Request", "Response", "Snapshot"))):
        assert_is_part_of(message_class(name).DESCRIPTOR, getattr(library, name).pb().DESCRIPTOR)
