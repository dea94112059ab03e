"""Keeps one producer running for each lane, and kills them at random until the test says to stop."""

import itertools
import os
import random
import signal
import time
import traceback

from probes import allowed, record, wait_for


class Undo(Exception):
    pass


def run(place_order, lanes=("a", "b", "c")):
    """`place_order(lane, token, keep)` writes a row and its job, and rolls both back unless `keep`."""
    chance, numbers = random.Random(7), itertools.count()
    progress, report = os.pipe()

    def start(lane):
        number = next(numbers)
        if pid := os.fork():
            return pid
        try:
            for n in itertools.count():
                place_order(lane, f"{number}.{n}", keep=n % 4 != 2)
                os.write(report, b".")
        except BaseException:
            record("producer failed", traceback.format_exc(), "")
        os._exit(1)

    def kill(pid):
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)

    wait_for("start")
    producers = {lane: start(lane) for lane in lanes}
    while not allowed("stop"):
        for _ in range(chance.randint(1, 6)):  # By orders, so that a busy machine still gets some done.
            os.read(progress, 1)
        time.sleep(chance.uniform(0, 0.01))
        kill(producers[lane := chance.choice(lanes)])
        record("killed", lane, "")
        producers[lane] = start(lane)
    for pid in producers.values():
        kill(pid)
