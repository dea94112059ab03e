"""Writes recorded.json: what release 0.1.0 (commit 0adff04) makes of each call in cases.py.

Run it with that release's code, whose module names it uses:

    git worktree add ../lanework-0.1.0 0adff04
    PYTHONPATH=../lanework-0.1.0 python tests/values/record.py
"""

import json
from pathlib import Path

from cases import CALLS, VALUES
from lanework.tasks.codec import encode

from lanework.tasks.steps import step_key

recorded = {}
for name, (task, args, kwargs) in CALLS.items():
    prepared = task.prepare(*args, **kwargs)
    recorded[name] = {
        "spec": task.contract.encode().hex(),
        "payload": prepared.payload.hex(),
        "lane": prepared.lane,
        "options": prepared.options,
        "step_key": step_key(task.name, "charge", prepared.options["idempotency_key"]),
    }
    if name in VALUES:
        recorded[name]["result"] = encode(task.contract.parameters.dump_result(*args)).hex()
Path(__file__).with_name("recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")
