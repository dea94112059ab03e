def test_a_worker_runs_sync_async_and_isolated_jobs(project):
    tasks = project.define("""
        @app.task
        def add(a, b):
            return a + b

        @app.task
        async def later(x):
            await asyncio.sleep(0)
            return {x: (x,)}

        @app.task(isolated=True)
        def alone():
            return os.getpid()
    """)
    jobs = [tasks.add.enqueue(1, b=2), tasks.later.enqueue(5), tasks.alone.enqueue(), tasks.alone.enqueue()]
    project.burst()
    added, awaited, one_pid, another_pid = (job.result(0) for job in jobs)
    assert (added, awaited) == (3, {5: (5,)})
    assert one_pid != another_pid


def test_a_lane_waits_for_its_failing_head_while_other_lanes_go_on(project):
    tasks = project.define("""
        @app.task(lane="{lane}", backoff=Backoff(base=0.05))
        def step(lane, n):
            if (lane, n) == ("a", 1) and current().attempt < 3:
                record("failed", lane, n)
                if current().attempt == 2:
                    wait_for("second failure")
                raise OSError("flaky")
            record("ran", lane, n)
    """)
    jobs = [tasks.step.enqueue(lane, n) for lane in "ab" for n in (1, 2, 3)]
    project.worker()
    project.saw("ran", "b", 3)
    assert [job.status() for job in jobs[1:3]] == ["deferred", "deferred"]
    project.allow("second failure")
    jobs[2].result(30)
    assert [(what, n) for what, lane, n in project.events() if lane == "a"] == [
        ("failed", 1),
        ("failed", 1),
        ("ran", 1),
        ("ran", 2),
        ("ran", 3),
    ]
    assert [(each.ending, each.error) for each in jobs[0].attempts()] == [
        ("retry", "OSError"),
        ("retry", "OSError"),
        ("finished", None),
    ]
