"""Scripts read what `--json` prints. It comes from dataclasses, so renaming a field would break them."""

from lanework.queues.connection.keys import Key
from tests.web.scenes import every_state

JOB = """id status phase task queue lane subject correlation_id idempotency_key tenant worker error message
    reason batch after created_at started_at ended_at due_at failures crashes progress"""
RELEASED = {
    "status": "redis schedulers held_lane_count",
    "status.alerts": "kind subject message owner since state",
    "status.queues": """name ready deferred blocked limited of_paused_tasks after releasing scheduled running
        finished dead oldest_age paused closed workers rescue_workers rescue_deaths next_due last_worker
        stock_worker waiting""",
    "status.workers": """name hostname pid queues version started_at last_heartbeat running processes alive
        stopping rescue""",
    "status.held_lanes": "name head blocked queues",
    "status.paused_tasks": "name since waiting",
    "status.limits": "name concurrency rate per_tenant in_use waiting paused_until tasks",
    "status.schedules": "name task queue expression tz interval next_at source last_job id",
    "status.batches": """id state total pending finished dead canceled on_dead callback_id callback_task
        created_at ended_at""",
    "failed": "total",
    "failed.causes": "queue task error count first_at last_at last_id message",
    "failed.jobs": JOB,
    "dead": JOB,
    "dead.attempts": "ending worker started_at ended_at error message traceback",
    "running.steps": "name done",
    "check": "ok missing",
    "check.redis": "subject level message",
    "check.queues": "queue accepted finished canceled written_off dropped waiting running dead missing",
    "check.unlisted": "total",
    "check.unlisted.first": "id queue phase",
    "drain": "outcome waiting running scheduled blocked after dead held_lanes",
}


def test_json_output_keeps_every_released_name(run, app, redis, consumer):
    jobs = every_state(app, consumer)
    ship = app.tasks["ship"]
    with app.batch():
        ship.enqueue()
    app.schedules.add("nightly", ship.prepare(), "0 3 * * *")
    app.store.alerts.report("schedule", "nightly", "It skipped a tick.")
    app.store.admin.switch_task("pause", "ship")
    redis.zrem(Key.scheduled.under(app.store.client.prefix, "default"), jobs["delayed"].id)
    printed = {
        "status": run("status", "--json").json,
        "failed": run("failed", "list", "--json").json,
        "dead": run("job", jobs["dead"].id, "--json").json,
        "running": run("job", jobs["running"].id, "--json").json,
        "check": run("check", "--json").json,
        "drain": run("drain", "--timeout", "0", "--json").json,
    }

    for path, names in RELEASED.items():
        value = printed
        for name in path.split("."):
            value = value[name][0] if isinstance(value[name], list) else value[name]
        assert set(names.split()) <= value.keys(), path
