"""The service that steps call. It takes one datagram at a time, so calls count in their order of sending."""

import socket
import threading

from tests.chaos.history import OWN_IDENTITY, Event, Step

HOST = "127.0.0.1"


def call(port, action, job, step=0, key="-"):
    with socket.socket(type=socket.SOCK_DGRAM) as line:
        line.sendto(f"{action} {job} {step:d} {key} {OWN_IDENTITY}".encode(), (HOST, port))
        return line.recv(64).decode() or None


class Remote:
    """Honours a step's key, except for the unrepeatable step: that stands for a service with no keys.

    It also passes on `requests`, each to a function of the job and the key that must not block.
    """

    def __init__(self, history, requests):
        self.effects = set()
        self.approved = set()
        self._history, self._requests, self._keys, self._seen = history, requests, set(), set()
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind((HOST, 0))
        self.port = self._socket.getsockname()[1]
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._socket.sendto(b"", (HOST, self.port))
        self._thread.join()
        self._socket.close()

    def _serve(self):
        while True:
            request, caller = self._socket.recvfrom(256)
            if not request:
                return
            action, job, step, key, pid = request.decode().split()
            found = self._answer(action, int(job), int(step), key, int(pid))
            self._socket.sendto(b"yes" if found else b"", caller)

    def _answer(self, action, job, step, key, pid):
        if action in self._requests:
            return self._requests[action](job, key)
        if action == "first":
            is_first = job not in self._seen
            self._seen.add(job)
            return is_first
        if action == "find":
            return key in self._keys
        if action == "audit":
            return (job, step) in self.effects
        if action == "approved":
            return job in self.approved
        is_known = key in self._keys and step != Step.UNREPEATABLE
        self._history.write(Event.ABSORBED if is_known else Event.EFFECT, step, job, pid=pid)
        self._keys.add(key)
        self.effects.add((job, step))
        return True
