from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum

import pydantic
import pytest

from lanework.values.errors import ConfigError, InvalidValue, TooLarge
from lanework.values.templates import Template
from lanework.values.typed.plain import to_plain

Region = Enum("Region", {"EUROPE": "eu"})


@dataclass(slots=True)
class Order:
    id: int = 7
    region: Region = Region.EUROPE
    _token: str = "hunter2"

    @property
    def charged(self):
        pytest.fail("a template ran a property")


class OrderModel(pydantic.BaseModel):
    id: int = 7
    region: Region = Region.EUROPE


def render(text, value):
    return Template(text, "lane", ["order"]).render({"order": value})


@pytest.mark.parametrize("order", [Order(), to_plain(Order()), OrderModel(), to_plain(OrderModel())])
def test_an_object_and_its_stored_form_give_the_same_name(order):
    assert render("{order.region}:{order.id}:{order[id]}", order) == "eu:7:7"


@pytest.mark.parametrize(
    ("text", "value", "name"),
    [
        ("{{{order}}}", "{order}", "{{order}}"),
        ("{order:04d}", 7, "0007"),
        ("{order:%Y-%m}", date(2026, 3, 1), "2026-03"),
        ("{order}", datetime(2026, 3, 1), "2026-03-01T00:00:00"),
        ("{order[1][_id]}", [None, {"_id": "a"}], "a"),
    ],
)
def test_it_renders(text, value, name):
    assert render(text, value) == name


@pytest.mark.parametrize(
    "text",
    [
        *["", "{", "{}", "{0}", "{ordr}", "{order._token}", "{order.__class__}", "{order.id()}"],
        *["{order!r}", "{order:999999999}", "{order:{order}}", "{order:n}", "x" * 513, None],
    ],
)
def test_a_bad_template_is_refused_when_it_is_made(text):
    with pytest.raises(ConfigError, match="lane"):
        Template(text, "lane", ["order"])


@pytest.mark.parametrize("value", [None, {"hunter2"}, object(), Order(), b"hunter2", ""])
def test_a_value_without_stable_text_is_refused(value):
    with pytest.raises(InvalidValue, match="lane") as refusal:
        render("{order}", value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("text", ["{order[_token]}", "{order[__class__]}", "{order.charged}", "{order.nope}"])
def test_only_public_stored_fields_are_read(text):
    with pytest.raises(InvalidValue, match="stored fields"):
        render(text, Order())


@pytest.mark.parametrize(("text", "value"), [("{order:d}", "a"), ("{order:f}", Decimal("1e999999"))])
def test_a_value_that_does_not_fit_the_format_is_refused(text, value):
    with pytest.raises(InvalidValue, match="format"):
        render(text, value)


def test_a_long_name_is_refused():
    with pytest.raises(TooLarge, match="512"):
        render("order:{order}", "x" * 507)
