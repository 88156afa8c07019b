"""The targets-config as bytes, in records that can be stored apart and joined without being parsed."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated

import msgspec
from google.protobuf.message import DecodeError
from msgspec.structs import replace

from reconcilers.api import Value
from reconcilers.eventing.targets import protobuf
from reconcilers.eventing.targets.model import BrokerEntry, SourceEntry, Target, is_source_key


class Garbled(Exception):
    """The stored bytes are no targets-config."""


class _Records(Value, frozen=True):
    """A `TargetsConfig` whose entries are still encoded."""

    brokers: Annotated[dict[str, bytes], 1] = {}
    sources: Annotated[dict[str, bytes], 100] = {}


class _SinkOf020(Value, frozen=True):
    """How 0.2.0 stored a source's sink."""

    address: Annotated[str, 5] = ""
    ca_certs: Annotated[str, 6] = ""


def encode_header(broker: BrokerEntry) -> bytes:
    """An inlet without its targets. Protobuf lets it be joined with the results of `encode_target`."""
    return protobuf.encode(replace(broker, targets={}))


def encode_target(target: Target) -> bytes:
    """An inlet that holds only this target."""
    return protobuf.encode(BrokerEntry("", "", "", targets={target.name: target}, type=0))


def encode_source(source: SourceEntry) -> bytes:
    return protobuf.encode(source) + source.config


def assemble(pieces: Mapping[str, Iterable[bytes]]) -> bytes:
    """A TargetsConfig from each source, and each inlet's header and targets in the order given."""
    records = _Records()
    for key, each in pieces.items():
        (records.sources if is_source_key(key) else records.brokers)[key] = b"".join(each)
    return protobuf.encode(records)


def decode(data: bytes) -> dict[str, BrokerEntry]:
    """By key. In a shard, an inlet whose header is elsewhere has an empty `id`."""
    with _refusing_garbage():
        return {key: decode_header(each) for key, each in protobuf.decode(_Records, data).brokers.items()}


def decode_sources(data: bytes) -> dict[str, SourceEntry]:
    with _refusing_garbage():
        return {key: decode_source(each) for key, each in protobuf.decode(_Records, data).sources.items()}


def decode_source(encoded: bytes) -> SourceEntry:
    source, config = protobuf.decode(SourceEntry, encoded), protobuf.unknown_fields(SourceEntry, encoded)
    if source.sink.id:
        return replace(source, config=config)
    old = protobuf.decode(_SinkOf020, config)
    sink = Target(
        source.id,
        source.name,
        source.namespace,
        "",
        old.address,
        ready=bool(old.address),
        ca_certs=old.ca_certs,
    )
    return replace(source, sink=sink, config=protobuf.unknown_fields(_SinkOf020, config))


def decode_target(encoded: bytes) -> Target:
    (target,) = decode_header(encoded).targets.values()
    return target


def decode_header(encoded: bytes) -> BrokerEntry:
    return protobuf.decode(BrokerEntry, encoded)


@contextmanager
def _refusing_garbage() -> Iterator[None]:
    try:
        yield
    except (DecodeError, msgspec.DecodeError, RecursionError) as error:
        raise Garbled(f"it is not valid protobuf: {error}") from None
