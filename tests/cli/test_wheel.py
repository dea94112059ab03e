import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
TASKS = """
import lanework

app = lanework.App()

@app.task(lane="sums")
def add(a, b):
    return a + b, lanework.__file__
"""


@pytest.mark.external  # pip fetches the build backend
def test_the_wheel_is_whole_and_runs_a_users_tasks_outside_the_checkout(app, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    needed = [path for kind in ("*.lua", "py.typed") for path in (CHECKOUT / "lanework").rglob(kind)]
    with zipfile.ZipFile(wheel) as archive:
        assert {"lanework/py.typed", *(str(p.relative_to(CHECKOUT)) for p in needed)} <= {*archive.namelist()}

    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    subprocess.run([*pip, "--python", home / "bin/python", "install", "--no-deps", wheel], check=True)
    # The dependencies are borrowed. Python reads no .pth files from there, so the checkout is not found.
    (site,) = home.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    folder = tmp_path / "user"
    folder.mkdir()
    (folder / "tasks.py").write_text(TASKS)

    def lanework(*arguments):
        env = os.environ | {"LANEWORK_REDIS_URL": app.store.client.url, "PYTHONPATH": ""}
        return subprocess.check_output([home / "bin/lanework", *arguments], cwd=folder, env=env, text=True)

    job = app.job(lanework("enqueue", "-A", "tasks", "tasks.add", "2", "3").strip())
    lanework("worker", "-A", "tasks", "--burst", "--processes", "1")
    total, source = job.result(0)
    assert total == 5 and Path(source).is_relative_to(home)
