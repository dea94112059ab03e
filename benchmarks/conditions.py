"""Finds the day, the release and the machine that a run's figures are labelled with."""

import platform
import re
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import psutil

from benchmarks.adapters import LANEWORK
from benchmarks.results import Conditions
from benchmarks.trial import ROOT, fresh_trial


def current() -> Conditions:
    machine = (
        f"{psutil.cpu_count()} cores ({_processor()}) with {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()} and {_server()}"
    )
    return Conditions(datetime.now(UTC).date().isoformat(), release(ROOT), machine)


def release(root: Path) -> str:
    """A checkout keeps the last release's number until the next, so the changelog must say if it is newer."""
    version: str = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    changelog = (root / "CHANGELOG.md").read_text(encoding="utf-8")
    return f"{version} with unreleased changes" if re.search("^## Unreleased", changelog, re.M) else version


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _server() -> str:
    with fresh_trial(LANEWORK) as trial:
        server = trial.redis.info("server")
    if "valkey_version" in server:
        return f"Valkey {server['valkey_version']}"
    return f"Redis {server['redis_version']}"
