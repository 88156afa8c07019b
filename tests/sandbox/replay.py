"""Replays recordings of the real service against the emulator, and lists each field and error that differs.

    python -m tests.sandbox.replay FOLDER

A recording is a `.log` file in the format of Config Connector's tests: HTTP exchanges, with `---` between them.

Over nine of its recordings (147 calls and 3,574 fields), these differ and nothing else: uids, times, zones, addresses
and sizes; the default `databaseVersion`; fields that only some recordings have, such as `activationPolicy`; a
cluster's `reconciling` just after an instance's delete began; and fields that Google's client lacks.
"""

import argparse
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import grpc
from google.cloud import alloydb_v1beta
from google.longrunning import operations_pb2
from google.protobuf import descriptor_pool
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToDict, ParseDict

from controlplane.sandbox.alloydb.resources import noun_of, with_project_number
from controlplane.sandbox.alloydb.service import AlloyDBEmulator

Json = dict[str, Any]

_HOST = "alloydb.googleapis.com"
_PROJECT = "recorded"
_EXCHANGE = re.compile(
    r"(?P<verb>[A-Z]+) (?P<url>\S+)\n(?P<request>.*?)^\d{3} [A-Za-z ]+$(?P<answer>.*)",
    re.DOTALL | re.MULTILINE,
)
_CUSTOM_METHODS = {"createsecondary": "CreateSecondary", "restore": "Restore", "promote": "Promote"}
_METHODS = {"GET": "Get", "POST": "Create", "PATCH": "Update", "DELETE": "Delete"}

# These must be present in both answers or in neither, but their values differ from run to run.
_VARYING = re.compile(
    r"(.*\.)?(uid|\w+Uid|\w+Time|zoneId|ipAddress|publicIpAddress|outboundPublicIpAddresses|sizeBytes"
    r"|serviceAccountEmail)"
)
# The emulator follows the newer recordings. Older ones lack these fields.
_ADDED_SINCE = (
    "activationPolicy",
    "gcaConfig",
    "observabilityConfig.assistiveExperiencesEnabled",
    "observabilityConfig.trackClientAddress",
    "serviceAccountEmail",
)
# As recorded, and as the emulator answers.
_CHANGED_SINCE = {"databaseVersion": ("POSTGRES_15", "POSTGRES_16"), "geminiConfig.entitled": (True, None)}
_TOO_EARLY = "reconciling: timing; a Get just after an instance's delete has it in some recordings only"


class Exchange(NamedTuple):
    verb: str
    path: str
    query: dict[str, str]
    request: Json
    answer: Json


@dataclass
class Report:
    calls: int = 0
    fields: int = 0
    differences: list[str] = field(default_factory=list)
    # Each field that is allowed to differ, with the reason, and how often it did.
    excused: Counter[str] = field(default_factory=Counter)


def read_exchanges(text: str) -> Iterator[Exchange]:
    text = text.replace("${projectId}", _PROJECT).replace("${projectNumber}", _number_of(_PROJECT))
    text = re.sub(r"\$\{(\w+)\}", lambda placeholder: placeholder[1].lower(), text)
    for position, block in enumerate(re.split(r"^---$", text, flags=re.MULTILINE), 1):
        if not block.strip():
            continue
        parts = _EXCHANGE.fullmatch(block.strip())
        if parts is None:
            raise ValueError(f"exchange {position} is not a request followed by an answer")
        url = urlsplit(parts["url"])
        if url.hostname == _HOST:
            path, query = url.path.removeprefix("/v1beta/"), dict(parse_qsl(url.query))
            yield Exchange(parts["verb"], path, query, _body(parts["request"]), _body(parts["answer"]))


def _number_of(project: str) -> str:
    return with_project_number(f"projects/{project}/x").split("/")[1]


def _body(text: str) -> Json:
    start = re.search(r"^\{", text, re.MULTILINE)
    return json.loads(text[start.start() :]) if start else {}


class _Replay:
    def __init__(self, emulator: AlloyDBEmulator, channel: grpc.Channel, report: Report) -> None:
        self._emulator, self._channel, self._report = emulator, channel, report
        # Recordings hide operation IDs, so an operation is found by its target.
        self._operations: dict[str, str] = {}
        self._mentioned: set[str] = set()

    def play(self, exchange: Exchange, where: str) -> None:
        self._stage(exchange)
        service, method, request, answer_type = self._translate(exchange)
        call: Any = self._channel.unary_unary(f"/{service}/{method}", type(request).SerializeToString)
        try:
            answer = MessageToDict(answer_type.FromString(call(request, timeout=10)))
        except grpc.RpcError as error:
            answer = {"error": {"status": error.code().name, "message": error.details()}}
        if "metadata" in answer:
            self._operations[answer["metadata"]["target"]] = answer["name"]
            answer["name"] = exchange.answer.get("name")
        self._report.calls += 1
        self._compare(f"{where} {method}", self._as_client_reads(exchange.answer, answer_type), answer)

    def _stage(self, exchange: Exchange) -> None:
        """Ends an operation when the recording says so, and seeds what existed before the recording began."""
        answer = exchange.answer
        if "/operations/" in exchange.path:
            if answer.get("done"):
                self._emulator.operations.finish(answer["metadata"]["target"])
        elif exchange.verb == "GET" and "error" not in answer and exchange.path not in self._mentioned:
            shape = getattr(alloydb_v1beta, noun_of(exchange.path).title()).pb()
            message = ParseDict(answer, shape(), ignore_unknown_fields=True)
            self._emulator.seed(exchange.path, **MessageToDict(message, preserving_proto_field_name=True))
        elif (source := exchange.request.get("continuousBackupSource")) and source[
            "cluster"
        ] not in self._mentioned:
            cluster = self._emulator.seed(source["cluster"], network="projects/p/global/networks/default")
            earlier = datetime.fromisoformat(source["pointInTime"]) - timedelta(hours=1)
            cluster["continuous_backup_info"]["enabled_time"] = f"{earlier:%Y-%m-%dT%H:%M:%SZ}"
            cluster["continuous_backup_config"]["recovery_window_days"] = 36_500
        self._mentioned |= {
            exchange.path,
            answer.get("metadata", {}).get("target", ""),
            answer.get("name", ""),
        }

    def _translate(self, exchange: Exchange) -> tuple[str, str, Any, Any]:
        """The gRPC service, method, request and answer type of a REST call."""
        if "/operations/" in exchange.path:
            name = self._operations.get(exchange.answer.get("metadata", {}).get("target"), exchange.path)
            request = operations_pb2.GetOperationRequest(name=name)
            return "google.longrunning.Operations", "GetOperation", request, operations_pb2.Operation
        path, _, custom = exchange.path.partition(":")
        on_collection = path.count("/") % 2 == 0
        noun = noun_of(f"{path}/id" if on_collection else path)
        verb = _CUSTOM_METHODS[custom] if custom else _METHODS[exchange.verb]
        fields: Json = {name: {"true": True}.get(value, value) for name, value in exchange.query.items()}
        if verb == "Update":
            fields[noun] = exchange.request | {"name": path}
        elif verb in ("Create", "CreateSecondary"):
            fields |= {noun: exchange.request, "parent": path.rpartition("/")[0]}
        else:
            fields |= exchange.request | {"name": path}
        method = verb + noun.title()
        request_type = getattr(alloydb_v1beta, f"{method}Request").pb()
        answer_type: Any = operations_pb2.Operation
        if verb == "Get" or noun == "user":
            answer_type = Empty if verb == "Delete" else getattr(alloydb_v1beta, noun.title()).pb()
        request = ParseDict(fields, request_type(), ignore_unknown_fields=True)
        return "google.cloud.alloydb.v1beta.AlloyDBAdmin", method, request, answer_type

    def _as_client_reads(self, recorded: Json, shape: Any) -> Json:
        """The recorded answer as gRPC would carry it: enums by name, no defaults, no fields that the client lacks."""
        if "error" in recorded and "metadata" not in recorded:
            return {"error": {key: recorded["error"][key] for key in ("status", "message")}}
        resource, descriptor = recorded, shape.DESCRIPTOR
        if "response" in recorded:
            resource = recorded["response"]
            descriptor = descriptor_pool.Default().FindMessageTypeByName(resource["@type"].rpartition("/")[2])
        for name in resource.keys() - {"@type", *(each.json_name for each in descriptor.fields)}:
            self._report.excused[f"{descriptor.name}.{name}: Google's client has no such field"] += 1
        return MessageToDict(ParseDict(recorded, shape(), ignore_unknown_fields=True))

    def _compare(self, where: str, recorded: Json, answered: Json) -> None:
        theirs, ours = dict(_leaves(recorded)), dict(_leaves(answered))
        for path in sorted(theirs.keys() | ours.keys()):
            self._report.fields += 1
            real, emulated = theirs.get(path), ours.get(path)
            name = re.sub(r"\[\d+\]", "", path).removeprefix("response.")
            if _without_numbers(real) == _without_numbers(emulated):
                continue
            if None not in (real, emulated) and _VARYING.fullmatch(name):
                self._report.excused[f"{name}: an ID, a time, a size or an address"] += 1
            elif real is None and name in _ADDED_SINCE:
                self._report.excused[f"{name}: only newer recordings have it"] += 1
            elif (name, real, emulated) == ("reconciling", None, True) and where.endswith("GetCluster"):
                self._report.excused[_TOO_EARLY] += 1
            elif _CHANGED_SINCE.get(name) == (real, emulated):
                self._report.excused[
                    f"{name}: {real} in some recordings, and {emulated or 'absent'} in others"
                ] += 1
            else:
                self._report.differences.append(f"{where}: {path}: recorded {real!r}, emulated {emulated!r}")


def _without_numbers(value: Any) -> Any:
    """A project's number is an ID. That the answer has a number there is not."""
    return re.sub(r"(?<=projects/)\d+(?=/)", "NUMBER", value) if isinstance(value, str) else value


def _leaves(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(node, dict):
        if path:
            yield path, "(present)"
        for name, child in node.items():
            yield from _leaves(child, f"{path}.{name}".lstrip("."))
    elif isinstance(node, list):
        for index, child in enumerate(node):
            yield from _leaves(child, f"{path}[{index}]")
    else:
        yield path, node


def replay(recording: Path, report: Report) -> None:
    with AlloyDBEmulator() as emulator, grpc.insecure_channel(emulator.address) as channel:
        emulator.operations.seconds = math.inf
        player = _Replay(emulator, channel, report)
        for position, exchange in enumerate(read_exchanges(recording.read_text("utf-8-sig")), 1):
            player.play(exchange, f"{recording.name}, call {position},")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    recordings, report = sorted(parser.parse_args().folder.glob("*.log")), Report()
    if not recordings:
        parser.error("the folder has no .log file")
    for recording in recordings:
        try:
            replay(recording, report)
        except ValueError as error:
            parser.error(f"{recording}: {error}")
    for reason, count in sorted(report.excused.items()):
        print(f"excused {count} times: {reason}")
    for difference in report.differences:
        print(difference)
    counts = f"{len(recordings)} recordings, {report.calls} calls, {report.fields} fields"
    print(f"{counts}: {len(report.differences)} differ")
    raise SystemExit(bool(report.differences))


if __name__ == "__main__":
    main()
