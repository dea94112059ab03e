"""A webhook's receiving end, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Inbox:
    """Answers with each of `statuses` and then with 200. It answers only while `gate` is set."""

    def __init__(self, *statuses):
        self.posts, self.headers, self.gate = [], [], threading.Event()
        self.gate.set()
        inbox, statuses = self, list(statuses)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                inbox.headers.append(self.headers)
                inbox.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                inbox.gate.wait()
                if status := statuses.pop(0) if statuses else 200:  # 0 hangs up
                    self.send_response(status)
                    self.send_header("Location", "/elsewhere")
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hook/PRIVATE-PATH"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()
