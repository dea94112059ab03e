import os
import subprocess
import sys

USERS_TESTS = """
import pytest
from lanework import App

app = App({url!r})

@app.task
def greet(name):
    return 1 / len(name)

@pytest.fixture(scope="module")
def set_up_first():
    greet.enqueue("early")

@pytest.fixture
def torn_down_last():
    yield
    greet.enqueue("late")

def test_other_fixtures_are_covered(set_up_first, torn_down_last, lanework):
    assert [job.args for job in lanework.enqueued()] == [("early",)]

def test_redis_starts_empty_and_no_url_gets_past(lanework):
    app.use_url({url!r})
    greet.enqueue("a")
    with App({url!r}).lock("a"):
        assert len(lanework.drain()) == 1

def test_asked_for_by_name(request):
    assert request.getfixturevalue("lanework").url == app.store.client.url

def test_without_the_fixture_the_app_is_as_it_was():
    assert app.store.client.url == {url!r}

def test_that_fails(lanework):
    greet.enqueue("")
    lanework.drain()
"""


def test_a_users_suite_gets_the_fixture_and_never_touches_its_own_redis(app, tmp_path):
    def connections():
        return app.store.client.info("stats")["total_connections_received"]

    (tmp_path / "test_tasks.py").write_text(USERS_TESTS.format(url=app.store.client.url))
    before = connections()
    output = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "lanework"],
        cwd=tmp_path,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "LANEWORK_REDIS_URL": app.store.client.url},
        capture_output=True,
        text=True,
    ).stdout
    print(output)
    assert "1 failed, 4 passed" in output
    assert "return 1 / len(name)" in output
    assert "Raised by a job of test_tasks.greet" in output
    assert connections() == before
