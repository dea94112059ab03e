"""Real RQ and rq-scheduler clients on an app's Redis, and a worker's adoption by hand."""

import rq
import rq_scheduler

from lanework.queues.claims import Stop
from lanework.queues.keys import Key
from lanework.tasks import codec
from lanework.workers import adoption, cron
from tests.support.holder import Holder


def rq_queue(app, name="default"):
    return rq.Queue(name, connection=app.link.client(), serializer="lanework.rq.Serializer")


def rq_scheduler_for(app, name="default"):
    return rq_scheduler.Scheduler(name, connection=app.link.client(), job_class="lanework.rq.Job")


class AdoptingHolder(Holder):
    """Adopts where a dispatcher would."""

    def claim(self, threads=100):
        claimed = []
        while True:
            reply = self.exchange(threads=threads - len(claimed))
            claimed += reply.claims
            stopped = [
                q for q, stop in zip(self.served(), reply.stops, strict=True) if stop is Stop.STRANGERS
            ]
            if not stopped:
                return claimed
            assert all(adoption.adopt(self.app, queue) for queue in stopped), "a stranger blocks the queue"

    def calls_run(self):
        """Finishes all that can run, and returns each job's positional arguments in that order."""
        calls = []
        while claimed := self.claim():
            calls += [codec.decode_call(claim.payload).args for claim in claimed]
            self.finish(*claimed)
        return calls


class Duties:
    """The duties of one scheduler, or of a worker that stands in. Calling it does each once."""

    def __init__(self, app, role="scheduler"):
        self._duties = [duty for _, duty in cron.duties(app, role)]
        self()

    def __call__(self):
        for duty in self._duties:
            while duty() is True:
                pass


def counted(app, event):
    counts = app.link.client().hgetall(Key.counts.under(app.link.prefix))
    return sum(int(n) for field, n in counts.items() if field.startswith(f"{event}\n".encode()))
