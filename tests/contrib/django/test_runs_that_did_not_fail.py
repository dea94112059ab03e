from lanework.queues.claims.values import Ending, RunFailure


def test_snoozes_outages_and_requeues_are_neither_errors_nor_attempts(shop, consumer):
    result = shop.echo.enqueue(1)
    consumer.fail(*consumer.claim(), delay=0)
    consumer.end(*consumer.claim(), Ending.SNOOZE, delay=0, failure=RunFailure("", "It snoozed."))
    consumer.end(
        *consumer.claim(), Ending.SNOOZE, delay=0, label="outage", failure=RunFailure("Unavailable", "down")
    )
    consumer.end(*consumer.claim(), Ending.REQUEUE, label="requeued", failure=RunFailure("", "A shutdown."))
    consumer.claim()
    result.refresh()
    assert len(consumer.app.job(result.id).attempts()) == 5
    assert (result.attempts, [error.traceback for error in result.errors]) == (2, ["Boom: it broke"])
