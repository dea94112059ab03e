"""A steady load with no faults, to show that memory levels off."""

import time
from statistics import median

from lanework.local_redis import LocalRedis
from tests.chaos.fleet import Fleet
from tests.chaos.run import conclude

_MAXMEMORY, _KEY_TTL, _SAMPLES = "32mb", 15, 120
_ALLOWED_GROWTH = 0.03


def growth(samples):
    """From the third quarter of the run to the last. The first half is for filling up."""
    quarter = len(samples) // 4
    return median(samples[-quarter:]) / median(samples[-2 * quarter : -quarter]) - 1


def soak(folder, *, seconds, seed, rate=400):
    with (
        LocalRedis(args=("--maxmemory", _MAXMEMORY)) as server,
        Fleet(folder, server.url, lease=30, key_ttl=_KEY_TTL) as fleet,
    ):
        watched = [fleet.add_worker(), fleet.add_worker(), fleet.add("scheduler")]
        fleet.fill_history()
        fleet.add_producers("awkward", seed, round(rate * seconds), seconds)
        samples = {}
        for _ in range(_SAMPLES):
            time.sleep(seconds / _SAMPLES)
            samples.setdefault("Redis", []).append(fleet.app.store.client.info("memory")["used_memory"])
            for member in watched:
                used = sum(process.memory_info().rss for process in member.family())
                samples.setdefault(f"{member.role} {member.number}", []).append(used)
        verdict = conclude(fleet)
    for name, series in samples.items():
        series = list(map(int, series))
        for quarter in range(4):
            part = series[quarter * _SAMPLES // 4 : (quarter + 1) * _SAMPLES // 4]
            verdict.figures[f"KiB in {name}, quarter {quarter + 1}"] = int(median(part)) // 1024
        if growth(series) > _ALLOWED_GROWTH:
            verdict.violations["other failures"].append(f"The memory of {name} grew by {growth(series):.1%}.")
    return verdict
