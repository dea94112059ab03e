"""Calls whose payloads, fingerprints and names must never change. `record.py` records them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, IntEnum, StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, NewType, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
from pydantic import BaseModel, ConfigDict, Field

from lanework import App

if TYPE_CHECKING:
    from fractions import Fraction

T = TypeVar("T")
Color = Enum("Color", {"RED": "red", "GREY": (1, 1), "DEAR": Decimal("9.5")})
Size = IntEnum("Size", "SMALL LARGE")
State = StrEnum("State", "open paid")
Access = Flag("Access", "READ WRITE")
OrderId = NewType("OrderId", UUID)

ID = UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
EAST = datetime(2026, 1, 2, 12, tzinfo=timezone(timedelta(hours=2)))
WARSAW = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Warsaw"))


@dataclass(frozen=True, slots=True)
class Item:
    sku: str
    color: Color = Color.RED
    weight: float = 1.5


@dataclass(frozen=True)
class Sku:
    sku: str


@dataclass
class Order:
    id: OrderId
    placed: datetime
    total: Decimal
    items: tuple[Item, ...] = ()
    counts: dict[Size, int] = field(default_factory=dict)
    tags: set[str] = field(default_factory=set)


@dataclass(kw_only=True)
class Loose:
    price: Decimal = 0
    parent: Order = None
    count: int = 0
    access: Access = 0
    share: "Fraction" = 1
    anything: Any = None
    checked: Annotated[int, Field(gt=0)] = 1
    label: str = field(init=False)

    def __post_init__(self):
        self.label = f"#{self.count}"


@dataclass
class Box(Generic[T]):
    content: T
    inner: "Box[T] | None" = None


class Address(BaseModel):
    city: str = "Oslo"
    floor: int = 0


class Customer(BaseModel):
    full_name: str = Field(alias="fullName")
    id: UUID
    since: datetime | None = None
    home: Address = Address(floor=2)
    addresses: list[Address] = Field(default_factory=list)
    size: Size = Size.SMALL
    rate: float = 0.5


class Site(BaseModel):
    url: pydantic.HttpUrl
    token: pydantic.SecretStr
    folder: Path = Path("/srv")
    visits: int = Field(default=0, serialization_alias="hits")

    @pydantic.field_serializer("visits")
    def as_text(self, visits):
        return str(visits)

    @pydantic.computed_field
    def host(self) -> str:
        return self.url.host


def unchanged(value):
    return value


class Checked(BaseModel):
    note: str = "none"

    @pydantic.field_validator("note")
    @classmethod
    def strip(cls, note):
        return note.strip()

    @pydantic.model_validator(mode="after")
    def whole(self):
        return self


class Defaults(Checked):
    """Whether a default is stored depends on its validators."""

    model_config = ConfigDict(use_enum_values=True, extra="allow")

    price: Decimal = 0
    tags: set[str] = []
    state: State = State.open
    type: Annotated[int, pydantic.AfterValidator(unchanged)] = 1
    before: int = 2
    wrapped: int = 3
    replaced: int = 4
    reused: int | None = None
    bounded: int = Field(default=5, gt=0)
    inner: Checked = Checked()
    outer: Checked = Checked()
    next: "Defaults | None" = None

    _before = pydantic.field_validator("before", mode="before")(lambda value: value)
    _wrapped = pydantic.field_validator("wrapped", mode="wrap")(lambda value, handler: handler(value))
    _replaced = pydantic.field_validator("replaced", mode="plain")(lambda value: value)
    _reused = pydantic.field_validator("reused", "outer", "bounded")(lambda value: value)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9

    @pydantic.field_validator("*")
    @classmethod
    def each(cls, value):
        return value


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    toy: Item | None = None


class Page(BaseModel, Generic[T]):
    rows: list[T]


class Row(TypedDict):
    id: UUID
    score: float


Sizes = pydantic.RootModel[list[Size]]
ORDER = Order(ID, EAST, Decimal("9.50"), (Item("a"), Item("b", Color.GREY, 2.0)), {Size.LARGE: 2}, {"x"})
CUSTOMER = Customer(fullName="Żaneta", id=ID, since=NOON, addresses=[Address(floor=3)])

# An annotation and a value, by name.
VALUES = {
    "none": (None, None),
    "big int": (int, 2**70),
    "bool for int": (int, True),
    "int for float": (float, 12),
    "text for UUID": (UUID, "not one"),
    "scalars": (list, [1.5, "żółć", b"\xff", ID, Decimal("1.10"), date(2024, 2, 29), timedelta(-1, 0, 1)]),
    "clocks": (Any, [time(1, 2), time(1, tzinfo=UTC), datetime(2024, 1, 2), NOON, EAST, WARSAW]),
    "containers": (dict, {"a": [(1, (2,)), {3, 4}], 5: {(6,): frozenset({7})}}),
    "typed dict": (Row, {"id": ID, "score": 1}),
    "enums": (list[Color], list(Color)),
    "int enum": (Size, Size.LARGE),
    "str enum": (State | None, State.paid),
    "flags": (Access, Access.READ | Access.WRITE),
    "literal": (Literal[Color.RED, 3], Color.RED),
    "dataclass": (Order, ORDER),
    "dataclass at its defaults": (Order, Order(ID, WARSAW, Decimal("1e3"))),
    "int in a float field": (Item, Item("a", weight=2)),
    "loose defaults": (Loose, Loose()),
    "loose values": (Loose, Loose(parent=ORDER, count=True, share=(1, 2), anything={1: {2}}, checked=-1)),
    "generic": (Box[Item], Box(Item("a"), Box(Item("b")))),
    "optional": (Item | None, None),
    "union": (list[Item | Order | int | str], [ORDER, Item("a"), 1, "1"]),
    "union of similar records": (list[Item | Sku], [Sku("a"), Item("a")]),
    "set of records": (frozenset[Item], frozenset({Item("b"), Item("a"), Item("c")})),
    "abstract containers": (Mapping[Color, Sequence[Size]], {Color.GREY: (Size.SMALL,), Color.RED: []}),
    "collection": (Collection[Size], {Size.SMALL, Size.LARGE}),
    "fixed tuple": (tuple[int, Item, UUID], (1, Item("a"), ID)),
    "model": (Customer, CUSTOMER),
    "model with all fields set": (Address, Address(city="Oslo", floor=0)),
    "model with library types": (Site, Site(url="https://example.com", token="t", visits=3)),
    "model at its defaults": (Defaults, Defaults()),
    "model with extras": (Defaults, Defaults(price=3, state="paid", next=Defaults(note=" n "), more=[1])),
    "tagged models": (list[Cat | Dog], [Cat(), Dog(toy=Item("ball"))]),
    "generic model": (Page[Address], Page[Address](rows=[Address()])),
    "root model": (Sizes, Sizes([Size.SMALL])),
    "model in a dataclass": (Box[Address], Box(Address(floor=1))),
}

app = App()


def task_of(name, annotation, **options):
    def function(value): ...

    function.__annotations__ = {"value": annotation, "return": annotation}
    return app.task(name=name.replace(" ", "_"), **{"idempotency_key": "key"} | options)(function)


@app.task(name="spelled", idempotency_key="{first}", lane="{size}:{rate}")
def spelled(first: int, /, size: Size = Size.SMALL, *items: Item, rate: float = 0.5, **colors: Color): ...


@app.task(
    name="named",
    idempotency_key="{order.id}/{order.total}/{order.items[1].color[0]}",
    lane="{order.placed}|{order.placed:%Y-%m}|{day}",
    subject="{customer.full_name} {customer.addresses[0].city} {customer.since}",
    tenant="{customer.size:03}{customer.rate:.2f}",
)
def named(order: Order, customer: Customer, day: date = date(2026, 3, 4)): ...


# A task, its args and its kwargs, by name.
CALLS = {name: (task_of(name, kind), (value,), {}) for name, (kind, value) in VALUES.items()} | {
    "defaults left out": (spelled, (1,), {}),
    "defaults given": (spelled, (1, Size.SMALL), {"rate": 0.5}),
    "by position": (spelled, (1, Size.LARGE), {}),
    "by keyword": (spelled, (1,), {"size": Size.LARGE}),
    "starred": (spelled, (1, Size.SMALL, Item("a"), Item("b")), {"rate": 2, "first": Color.GREY}),
    "templates": (named, (ORDER,), {"customer": CUSTOMER}),
}
