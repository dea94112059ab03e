"""Every way in refuses oversized input, in a process with a cap on its memory and its CPU time."""

import json
import os
import re
import subprocess
import sys
import zlib
from contextlib import contextmanager

import httpx
import pytest
import rq
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from redis import ResponseError

from lanework import Status
from lanework.tasks import registry
from lanework.tasks.job_request import FIELDS
from tests.support.consumer import state
from tests.support.project import Running, until
from tests.support.served import served

MIB = 2**20
CAPPED = ["sh", "-c", 'ulimit -v 614400 && ulimit -t 15 && exec "$@"', "sh", sys.executable]
DEEP = "[" * 60_000 + "]" * 60_000


@pytest.fixture
def tasks(project):
    tasks = project.define("@app.task(name='echo')\ndef echo(value=None): return 'ran'")
    registry.publish(tasks.app)
    return tasks


def environment(project):
    # Each of glibc's arenas reserves 64 MiB of address space that it may never use.
    return os.environ | project.env | {"MALLOC_ARENA_MAX": "1", "LANEWORK_API_TOKEN": "token"}


def capped(project, *arguments):
    options = {"cwd": project.folder, "env": environment(project), "capture_output": True, "text": True}
    return subprocess.run([*CAPPED, *arguments], timeout=100, **options)


@contextmanager
def capped_service(project, *arguments):
    command = [*CAPPED, "-m", "lanework", *arguments]
    running = Running(command, project.folder, environment(project), project.folder / "capped.log")
    try:
        yield running
    finally:
        running.kill()
        print(running.output[-3000:])


def bomb():
    """4 MB of zlib that expands to 4 GiB."""
    stream = zlib.compressobj(9)
    first, block = (stream.compress(bytes(MIB)) + stream.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + block * 4095


def test_the_bomb_expands_and_the_cap_holds(project):
    assert len(zlib.decompressobj().decompress(bomb()[:20_000])) > 16 * MIB
    assert "MemoryError" in capped(project, "-c", "bytes(2**30)").stderr


def test_python_refuses_oversized_arguments_and_names(project, tasks):
    code = """if True:
        import functools, rq
        from tasks import *
        doubled = lambda value, times: functools.reduce(lambda v, _: [v, v], range(times), value)
        deep = functools.reduce(lambda value, _: [value], range(10_000), 0)
        looped = []
        looped.append(looped)
        values = {
            "long": "x" * 2**27, "shared": ["x" * 2**20] * 4096, "in dicts": [{"k": b"x" * 2**20}] * 4096,
            "doubling": doubled(0, 40), "wide": [[0] * 100_000] * 100_000, "deep": deep, "looped": looped,
            "number": 1 << 2**27,
        }
        queue = rq.Queue(connection=app.store.client.redis_py(), serializer="lanework.rq.Serializer")
        ways = {
            "enqueue": echo.enqueue, "keyed": echo.using(idempotency_key="k").enqueue,
            "named": app.task_named("echo").enqueue,
            "rq": lambda value: queue.enqueue("echo", value, description="RQ would print the value"),
        }
        calls = [(way, name, ways[way], value) for way in ways for name, value in values.items()]
        calls += [("using", "lane", lambda lane: echo.using(lane=lane), values["long"])]
        for way, name, call, value in calls:
            print(way, name, end=" ", flush=True)
            try:
                call(value)
                print("accepted")
            except TooLarge as error:
                print("limit" in str(error) and len(str(error)) < 500 and "refused")
            except BaseException as error:
                print(type(error).__name__)
    """
    done = capped(project, "-c", code)
    assert [line for line in done.stdout.splitlines() if not line.endswith("refused")] == [], done.stderr
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 33)
    assert state(tasks.app).ready == 0


@pytest.mark.parametrize("arguments", [("echo", DEEP), ("--file", "endless"), ("--file", "lists")])
def test_the_command_line_refuses_oversized_values_and_files(project, tasks, arguments):
    with (project.folder / "endless").open("wb") as file:
        file.truncate(4096 * MIB)  # one line, and no space on disk
    (project.folder / "lists").write_text('{"task": "echo", "args": [[' + "[]," * 2_000_000 + "[]]]}")
    done = capped(project, "-m", "lanework", "enqueue", *arguments)
    assert done.returncode > 0 and "limit" in done.stderr and "Traceback" not in done.stderr
    assert len(done.stderr) < 1000
    assert state(tasks.app).ready == 0


def test_http_refuses_oversized_bodies_and_goes_on_serving(project, tasks):
    job = '{"task": "echo", "args": [%s]}'
    bodies = [job % f'"{"x" * 8 * MIB}"', job % DEEP, job % f"[{'{},' * 2_000_000}0]", job % ("9" * MIB)]
    bodies += [json.dumps([{"task": "echo"}] * 100_000), json.dumps({"task": "echo", "lane": "x" * MIB})]
    with capped_service(project, "web", "--port", "0") as web:
        url = until(lambda: re.search(r"http://127\.0\.0\.1:\d+", web.output))[0]
        headers = {"Authorization": "Bearer token", "Content-Type": "application/json"}
        with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
            for body in bodies:
                answer = client.post("/api/jobs", content=body)
                assert (answer.status_code, answer.json()["code"]) == (413, "too_large"), answer.text
            for huge in (b" " * 20 * MIB, (b" " * MIB for _ in range(20))):  # with a length, and in chunks
                assert client.post("/api/jobs", content=huge).status_code == 413
            packed = client.post("/api/jobs", content=bomb(), headers={"Content-Encoding": "deflate"})
            assert packed.is_client_error
            assert state(tasks.app).ready == 0
            assert client.post("/api/jobs", content=job % 1).status_code == 202


def test_a_worker_dead_letters_oversized_jobs_from_rq_and_the_direct_call(project, tasks, redis):
    script = redis.register_script(redis.hget("rq:lw:settings", "script:enqueue-v1"))
    job = '{"task": "echo", "args": [%s]}'
    for body, error in ((job % f'"{"x" * 2 * MIB}"', "TOOLARGE"), (job % DEEP, "INVALID")):
        with pytest.raises(ResponseError, match=error):
            script(["rq:"], ["refused", body])
    ids = [script(["rq:"], ["deep", job % ("[" * 900 + "]" * 900)]).decode()]

    queue = rq.Queue(connection=redis, serializer="lanework.rq.Serializer")
    huge_list = b"\xdd\xff\xff\xff\xff"  # in msgpack, a list of four billion
    for field, value in (("data", bomb()), ("data", huge_list), ("data", b"\x91" * MIB), ("meta", bomb())):
        ids.append(queue.enqueue("echo").id)
        redis.hset(f"rq:job:{ids[-1]}", field, value)
    ids.append(tasks.echo.enqueue().id)
    redis.hset(f"rq:job:{ids[-1]}", "data", bomb())
    good = tasks.echo.enqueue()

    with capped_service(project, "worker", "--processes", "1", "--burst") as worker:
        assert worker.wait(100) == 0
    assert good.result(0) == "ran"
    for info in (tasks.app.job(job_id).info() for job_id in ids):
        assert (info.status, info.crashes) == (Status.FAILED, 0)
        assert "MemoryError" not in f"{info.error} {info.message}"


def test_garbage_in_any_field_of_an_http_request_gets_a_clear_answer(tasks):
    text = st.text(st.characters(), max_size=8) | st.sampled_from(["\ud800", "0001-01-01T00:00+23:59", "a\n"])
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | text | st.just(10**400)
    values = st.recursive(scalars, lambda v: st.lists(v, max_size=2) | st.dictionaries(text, v, max_size=2))
    jobs = st.dictionaries(st.sampled_from(FIELDS), values, max_size=2).map({"task": "echo"}.__or__)
    bodies = (jobs | jobs.map(lambda job: [job]) | values).map(json.dumps) | st.binary(max_size=20)

    with served(tasks.app) as client:

        @settings(
            max_examples=int(os.environ.get("GARBAGE_EXAMPLES", 100)),
            derandomize=True,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(bodies, st.binary(min_size=1, max_size=6))
        def is_answered(body, job_id):
            answer = client.post("/api/jobs", content=body, headers={"Content-Type": "application/json"})
            assert answer.status_code == 202 or (answer.is_client_error and answer.json()["detail"])
            path = "/api/jobs/" + "".join(f"%{byte:02x}" for byte in job_id)
            assert client.get(path, follow_redirects=True).is_client_error

        is_answered()
