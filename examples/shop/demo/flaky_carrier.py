"""A carrier on loopback. It turns some requests away, and acts on others but never answers."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple, Self


class Label(NamedTuple):
    id: str
    key: str
    order_id: int
    address: str


class FlakyCarrier(ThreadingHTTPServer):
    """After `stall_after` status updates it holds its answers back, until `resumed` is set."""

    request_queue_size = 64

    def __init__(self, failure_rate: float, stall_after: float = float("inf")) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.labels: list[Label] = []
        self.statuses: dict[int, str] = {}
        self.refused = self.unanswered = self.stalled = 0
        self.resumed = threading.Event()
        self._updates_before_stall = stall_after
        self._failure_rate = failure_rate
        self._dice = random.Random(1)
        self._mutex = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.resumed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        """A worker that is killed hangs up in the middle of a request."""

    def answer(self, method: str, name: str, body: dict) -> tuple[int, dict] | None:
        with self._mutex:
            roll = self._dice.random()
            if roll < self._failure_rate / 2:
                self.refused += 1
                return 503, {}
            reply = self._act(method, name, body)
            if roll < self._failure_rate:
                self.unanswered += 1
                return None
            self._updates_before_stall -= method == "PUT"
            stalls = self._updates_before_stall < 0 and not self.resumed.is_set()
            self.stalled += stalls
        if stalls:
            self.resumed.wait()
        return 200, reply

    def _act(self, method: str, name: str, body: dict) -> dict:
        if method == "PUT":
            self.statuses[int(name)] = body["status"]
            return {}
        if method == "POST":
            self.labels.append(Label(f"L{len(self.labels) + 1:05}", **body))
            return {"label": self.labels[-1].id}
        return {"label": next((label.id for label in self.labels if label.key == name), None)}


class _Handler(BaseHTTPRequestHandler):
    server: FlakyCarrier

    def _serve(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if answer := self.server.answer(self.command, self.path.rpartition("/")[2], body):
            self.send_response(answer[0])
            self.end_headers()
            self.wfile.write(json.dumps(answer[1]).encode())

    do_GET = do_PUT = do_POST = _serve

    def log_message(self, format: str, *args: object) -> None:
        pass
