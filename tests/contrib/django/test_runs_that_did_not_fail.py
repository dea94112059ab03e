from lanework.queues.claims import Ending, Failure


def test_snoozes_outages_and_requeues_are_neither_errors_nor_attempts(shop, holder):
    result = shop.echo.enqueue(1)
    holder.fail(*holder.claim(), delay=0)
    holder.end(*holder.claim(), Ending.SNOOZE, delay=0, failure=Failure("", "It snoozed."))
    holder.end(
        *holder.claim(), Ending.SNOOZE, delay=0, label="outage", failure=Failure("Unavailable", "down")
    )
    holder.end(*holder.claim(), Ending.HANDBACK, label="requeued", failure=Failure("", "A shutdown."))
    holder.claim()
    result.refresh()
    assert len(holder.app.job(result.id).attempts()) == 5
    assert (result.attempts, [error.traceback for error in result.errors]) == (2, ["Boom: it broke"])
