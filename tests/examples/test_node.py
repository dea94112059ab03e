import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.project import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "node"


@pytest.mark.external
def test_node_enqueues_straight_to_redis(app, redis, project):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)
    project.worker()
    install = ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund", "--prefer-offline"]
    subprocess.run([*install, "--ignore-scripts"], cwd=project.folder, check=True)
    until(lambda: redis.hexists("rq:lw:settings", "script:enqueue-v1"))

    printed = subprocess.check_output(
        ["node", "enqueue.js"], cwd=project.folder, env=os.environ | project.env
    )

    paid, again, shipped = map(app.job, printed.decode().split())
    assert [shipped.result(45), paid.result(0)] == ["order 7 is shipped", "order 7 is paid"]
    assert again.info().reason == f"a duplicate of job {paid.id}"
    assert (shipped.info().lane, shipped.info().queue) == ("order:7", "orders")
