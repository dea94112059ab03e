import pytest

from tests.contrib.django.managed import Site


@pytest.mark.external
def test_the_next_job_gets_a_fresh_connection_after_the_database_closed_an_idle_one(
    shop, app, postgres, tmp_path
):
    url = postgres.new_database()
    with Site(tmp_path, app.store.client.url, url) as site:
        assert site.manage("migrate", "shop").wait() == 0
        site.worker("--threads", 2)
        for _ in range(3):  # Each task has one attempt.
            jobs = [task.enqueue() for task in (shop.count_orders, shop.acount_orders) for _ in range(4)]
            assert [job.result(45) for job in jobs] == [0] * 8
            assert postgres.hang_up(url) >= 2
