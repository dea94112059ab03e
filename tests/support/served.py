"""The web app on its real server, on a thread, with a real HTTP client."""

import threading
from contextlib import contextmanager

import httpx
import pytest
from waitress import wasyncore

from lanework.web.server import listen


@contextmanager
def served(app):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANEWORK_API_TOKEN", "token")
        server = listen(app, "127.0.0.1", 0)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    url, headers = f"http://127.0.0.1:{server.effective_port}", {"Authorization": "Bearer token"}
    try:
        with httpx.Client(base_url=url, headers=headers, trust_env=False, verify=False, timeout=60) as client:
            yield client
    finally:
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(lambda: wasyncore.close_all(server._map))
        thread.join(10)
