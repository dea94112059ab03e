from pathlib import Path

from examples.counter import store, tasks

JOBS = 50


def test_fifty_concurrent_additions_lose_updates_bare_and_none_in_a_lane_or_under_a_lock(
    project, tmp_path, monkeypatch
):
    monkeypatch.setenv("COUNTER_DATABASE", str(tmp_path / "counter.sqlite3"))
    (project.folder / "tasks.py").write_text(f"""if True:
        import threading, time
        from examples.counter import store
        from examples.counter.tasks import app

        read, all_have_read = store.read, threading.Barrier({JOBS})

        def read_and_linger(name):
            value = read(name)
            # Guarded jobs could never all meet here. They only give the others time to overlap.
            all_have_read.wait(60) if name == "bare" else time.sleep(0.002)
            return value

        store.read = read_and_linger
    """)
    ways = {"bare": tasks.add_bare, "lane": tasks.add_in_lane, "lock": tasks.add_under_lock}
    tasks.app.use_url(project.url)
    try:
        jobs = tasks.app.enqueue_many(task.prepare(name) for name, task in ways.items() for _ in range(JOBS))
        project.burst("--threads", JOBS, env={"PYTHONPATH": str(Path(__file__).parents[2])})
        assert {job.status() for job in jobs} == {"finished"}
    finally:
        tasks.app.use_url(None)
    assert {name: store.read(name) for name in ways} == {"bare": 1, "lane": JOBS, "lock": JOBS}
