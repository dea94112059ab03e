"""Stands for a supplier's paged API."""

from typing import NamedTuple

PRODUCTS = 10_000
PAGE_SIZE = 250


class Product(NamedTuple):
    id: int
    name: str
    cents: int


def products(feed: str, *, after: int) -> list[Product]:
    """The next page, by id. It is empty at the end."""
    ids = range(after + 1, min(after + PAGE_SIZE, PRODUCTS) + 1)
    return [Product(number, f"{feed} product {number}", 100 + number % 900) for number in ids]
