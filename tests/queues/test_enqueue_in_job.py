"""What a running job's own enqueue does when the job is canceled, or there is no room."""

import pickle

import pytest

from lanework import App, Unavailable
from tests.support.holder import state
from tests.support.topologies import free_port


def test_an_outage_names_the_redis_that_did_not_answer():
    app = App(f"redis://:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(Unavailable) as raised:
        app.task(name="job")(lambda: None).enqueue()
    assert pickle.loads(pickle.dumps(raised.value)).url == app.link.safe_url


def test_a_running_job_that_is_canceled_shows_as_stopping(app, holder):
    job = app.task(name="job")(lambda: None).enqueue()
    (claim,) = holder.claim()
    assert not job.info().stopping
    job.cancel()
    assert job.info().stopping
    holder.fail(claim)
    assert (job.info().stopping, state(app).ready) == (False, 0)
