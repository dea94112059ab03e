from enum import Enum

import pytest

from lanework.values.errors import InvalidValue, TooLarge
from lanework.values.size_limits import check_name


@pytest.mark.parametrize("longest", ["x" * 512, "é" * 256])
def test_a_name_is_measured_in_bytes(longest):
    assert check_name(longest, "lane") == longest
    with pytest.raises(TooLarge, match=r"lane.*512 bytes"):
        check_name(longest + "x", "lane")


@pytest.mark.parametrize("value", ["", None, 7, b"a", "\ud800"], ids=ascii)
def test_a_name_must_be_text(value):
    with pytest.raises(InvalidValue, match="lane"):
        check_name(value, "lane")


def test_a_str_enum_gives_its_value():
    queues = Enum("Queues", {"MAIL": "mail"}, type=str)
    assert f"{check_name(queues.MAIL, 'queue')}" == "mail"
