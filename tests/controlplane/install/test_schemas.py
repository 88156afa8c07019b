"""The CRD that is generated from a struct, as the real API server enforces it."""

import dataclasses
import datetime
import decimal
import enum
import random
import uuid
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

import msgspec
import pytest
from msgspec import Meta

from controlplane.install.objects.crds import crds
from controlplane.install.objects.schemas import object_schema, schema_of
from reconcilers import api
from reconcilers.runtime.manager.registry import Registry
from tests.reconcilers.runtime.harness import descriptor


class Disk(api.Value, frozen=True):
    gigabytes: int = 10
    namespace: Annotated[str, api.IMMUTABLE] = ""


class MachineSpec(api.Value, frozen=True):
    disk: Disk = Disk()
    spare: Disk | None = None
    zones: Annotated[tuple[str, ...], api.IMMUTABLE] = ("a",)
    paused: bool = False


class Machine(api.Object, frozen=True):
    KIND = api.Kind("example.com", "v1", "Machine", "machines", crd="generated")
    spec: MachineSpec = MachineSpec()
    status: api.Status = api.Status()


def test_defaults_are_filled_in_and_immutable_fields_cannot_be_changed_set_or_unset(sandbox, namespace):
    sandbox.install_crds(crds(Registry([descriptor(None, kind=Machine)]))[1:])

    def create(name, **more):
        metadata = {"name": name, "namespace": namespace}
        return sandbox.api.create(
            {"apiVersion": "example.com/v1", "kind": "Machine", "metadata": metadata, **more}
        )

    assert create("bare")["spec"] == {"disk": {"gigabytes": 10}, "zones": ["a"]}
    create("named", spec={"disk": {"namespace": "x"}})
    assert sandbox.api.patch(
        "Machine", "named", namespace, {"spec": {"disk": {"gigabytes": 20}, "paused": True}}
    )
    for name, spec, field in [
        ("bare", {"zones": ["b"]}, "spec.zones"),
        ("bare", {"disk": {"namespace": "x"}}, "spec.disk.namespace"),
        ("named", {"disk": None}, "spec.disk.namespace"),
    ]:
        with pytest.raises(api.ApiError, match=f"{field}: Forbidden: is immutable"):
            sandbox.api.patch("Machine", name, namespace, {"spec": spec})


def test_immutable_field_inside_a_list_is_refused_with_the_fix():
    class Rack(api.Object, frozen=True):
        KIND = api.Kind("example.com", "v1", "Rack", "racks", crd="generated")
        spec: tuple[Disk, ...] = ()

    with pytest.raises(api.ConfigurationError, match="mark the whole list"):
        object_schema(Rack)


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    LOW = 1


class Point(NamedTuple):
    x: int


class Options(TypedDict, total=False):
    v: int


@dataclasses.dataclass
class Plain:
    v: int


class Tree(api.Value, frozen=True):
    children: tuple["Tree", ...] = ()


# Each type, with values on both sides of what it takes.
LEAVES = [
    (bool, [True]),
    (int, [0, -7]),
    (float, [1.5, 2]),
    (str, ["", "text"]),
    (Any, [{"a": [1]}]),
    (Annotated[int, Meta(gt=0, le=10)], [0, 1, 10, 11]),
    (Annotated[int, Meta(multiple_of=5)], [10, 11]),
    (Annotated[float, Meta(ge=0, lt=1)], [-0.5, 0, 0.5, 1]),
    (Annotated[str, Meta(min_length=2, max_length=3, description="Short.")], ["a", "äö", "abcd"]),
    (Annotated[str, Meta(pattern=r"^[a-z]\++\d$")], ["a+1", "A+1"]),
    (int | str, [1, "1"]),
    (int | float, [1, 1.5]),
    (Literal["a", "b"], ["a", "c"]),
    (Literal[1, 2, None], [1, 3, None]),
    (Colour, ["red", "blue"]),
    (Level, [1, 2]),
    (bytes, ["YWJj", "YQ==", "", "Y"]),
    (datetime.datetime, ["2026-01-31T10:00:00Z", "2026-01-31T10:00:00", "2026-13-01T10:00:00Z"]),
    (Annotated[datetime.datetime, Meta(tz=True)], ["2026-01-31T10:00:00+01:00", "2026-01-31T10:00:00"]),
    (datetime.date, ["2026-01-31", "2026-02-30"]),
    (datetime.time, ["10:00:00", "25:00:00"]),
    (datetime.timedelta, ["PT5S", "P1DT2H", "5s", "P"]),
    (uuid.UUID, ["6f1c2a9e-3b7d-4c55-9e1a-0d2f8b7c4e21", "6f1c"]),
    (Options, [{}, {"v": 1}, {"v": "1"}]),
    (Plain, [{}, {"v": 1}]),
]
STRANGERS = [None, True, 3, 2.5, "word", [], [None], {}]


def holding(annotation, *default):
    return msgspec.defstruct("Holder", [("v", annotation, *default)], bases=(api.Value,), frozen=True)


def random_type(dice, depth):
    if depth == 0:
        return dice.choice(LEAVES)
    inner, values = random_type(dice, depth - 1)
    values = [*values, dice.choice(STRANGERS)]
    lists = [[each] for each in values] + [values[:1] * 2, []]
    objects = [{"v": each} for each in values] + [{}]
    return dice.choice(
        [
            (inner | None, values),
            (tuple[inner, ...], lists),
            (Annotated[list[inner], Meta(min_length=1, max_length=1)], lists),
            (tuple[inner, inner], lists),
            (dict[str, inner], objects),
            (holding(inner), objects),
            (holding(inner | None, None), objects),
        ]
    )


def test_the_api_server_takes_a_value_exactly_if_the_type_does(sandbox, namespace):
    dice = random.Random(1)
    cases = [*LEAVES, (decimal.Decimal, ["1.50"]), *(random_type(dice, 1 + each % 3) for each in range(60))]
    holders = [holding(annotation) for annotation, _ in cases]
    fields = [(f"f{index}", each | None, None) for index, each in enumerate(holders)]
    fields.append(("unset", Annotated[int, Meta(ge=0)], -1))

    class Sampler(api.Object, frozen=True):
        KIND = api.Kind("example.com", "v1", "Sampler", "samplers", crd="generated")
        spec: msgspec.defstruct("Spec", fields, bases=(api.Value,), frozen=True) | None = None

    def read(value, holder):
        try:
            return [msgspec.json.decode(msgspec.json.encode(value), type=holder)]
        except msgspec.ValidationError:
            return []

    sandbox.install_crds(crds(Registry([descriptor(None, kind=Sampler)]))[1:])
    path, verdicts = f"/apis/example.com/v1/namespaces/{namespace}/samplers?dryRun=All", []
    for index, ((annotation, values), holder) in enumerate(zip(cases, holders, strict=True)):
        for value in [*values, *(STRANGERS if index < len(LEAVES) else ())]:
            spec = {f"f{index}": {"v": value}}
            document = {
                "apiVersion": "example.com/v1",
                "kind": "Sampler",
                "metadata": {"name": "a"},
                "spec": spec,
            }
            try:
                stored = read(sandbox.api.request("POST", path, document)["spec"][f"f{index}"], holder)
                assert stored, f"the server stored {value!r}, which is no {annotation}"
            except api.ApiError:
                stored = []
            # The server drops a null that is not allowed, and may take what is left.
            if (sent := read({"v": value}, holder)) or "None" not in repr(value):
                assert stored == sent, (annotation, value)
            verdicts.append(bool(stored))
    assert min(verdicts.count(True), verdicts.count(False)) > 100


@pytest.mark.parametrize(
    ("annotation", "words"),
    [
        (str | list[str], "this union"),
        (Annotated[int, Meta(gt=0)] | str, "this union"),
        (Literal["a", 1], "mixed types"),
        (tuple[int, str], "different types"),
        (dict[int, str], "keys"),
        (Annotated[str, Meta(pattern="(?!a)b")], "RE2"),
        (Annotated[bytes, Meta(max_length=3)], "length of bytes"),
        (Point, "the type Point"),
        (Tree, "contains itself"),
        (complex, "the type complex"),
    ],
)
def test_a_type_that_no_crd_can_describe_is_refused_by_its_field(annotation, words):
    with pytest.raises(api.ConfigurationError, match=rf"Shop\.spec\.v.*: a CRD cannot describe .*{words}"):
        schema_of(holding(annotation), "Shop.spec")
