"""The client for the carrier's HTTP API, at CARRIER_URL. Any error that it raises makes the job retry."""

import json
import os
from urllib.request import ProxyHandler, Request, build_opener

_http = build_opener(ProxyHandler({}))  # The carrier is on this machine, out of any proxy's reach.


def set_status(order_id: int, status: str) -> None:
    _call("PUT", f"/orders/{order_id}", {"status": status})


def buy_label(key: str, order_id: int, address: str) -> str:
    """Every call buys another label. The carrier only files it under `key`."""
    return _call("POST", "/labels", {"key": key, "order_id": order_id, "address": address})["label"]


def find_label(key: str) -> str | None:
    return _call("GET", f"/labels/{key}")["label"]


def _call(method: str, path: str, body: dict | None = None) -> dict:
    url = os.environ.get("CARRIER_URL", "http://127.0.0.1:8025") + path
    data = None if body is None else json.dumps(body).encode()
    with _http.open(
        Request(url, data, {"Content-Type": "application/json"}, method=method), timeout=10
    ) as reply:
        return json.load(reply)
