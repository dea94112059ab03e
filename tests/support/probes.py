"""What a test's tasks import: ways to tell the test what they did, and to wait for its word."""

import json
import os
import time
from pathlib import Path


def _folder():
    return Path(os.environ["PROJECT_FOLDER"])


def record(*event):
    """One append is one write, so events from all processes land whole and in order."""
    line = json.dumps({"event": event, "time": time.monotonic(), "pid": os.getpid()}) + "\n"
    descriptor = os.open(_folder() / "events", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, line.encode())
    os.close(descriptor)


def first_time(name):
    try:
        (_folder() / f"seen-{name}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def allowed(name):
    return (_folder() / f"allow-{name}").exists()


def wait_for(name):
    while not allowed(name):
        time.sleep(0.01)
