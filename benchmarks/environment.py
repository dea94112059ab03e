"""The peers' own virtual environment, made on first use."""

import subprocess
import sys
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
PINS = HERE / "peers.txt"
PEERS = HERE / ".envs" / f"peers-{sys.version_info.major}.{sys.version_info.minor}"


@cache
def peers_python() -> str:
    python, installed = str(PEERS / "bin" / "python"), PEERS / "installed.txt"
    if not installed.exists() or installed.read_text() != PINS.read_text():
        print(f"Installing the peers into {PEERS}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", PEERS], check=True, timeout=120)
        pip = [python, "-m", "pip", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--quiet", "--requirement", PINS], check=True, timeout=900)
        installed.write_text(PINS.read_text())
    return python


def pinned_version(package: str) -> str:
    pins = dict(line.split("==") for line in PINS.read_text().splitlines() if "==" in line)
    return pins[package]
