"""The outbox of the app under test. Its producers write to it, and its schedulers relay it."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from lanework.contrib.sqlalchemy import Outbox
from tests.chaos.application import app
from tests.chaos.history import Event, digest
from tests.chaos.recording import FOLDER, history

_ROLLED_BACK_EVERY = 7

engine, metadata = sa.create_engine(f"sqlite:///{FOLDER}/outbox.db"), sa.MetaData()
outbox = Outbox(app, engine, metadata)


def commit(job, prepared):
    """Returns 1 if the transaction has committed."""
    history.write(Event.OFFERED, *job)
    try:
        with Session(engine) as session:
            handle = outbox.enqueue(session, prepared)
            if job[1] % _ROLLED_BACK_EVERY:
                session.commit()
                history.write(Event.ACCEPTED, *job, digest(handle.id))
                return 1
    except sa.exc.OperationalError:  # A frozen process has the database locked.
        pass
    history.write(Event.REFUSED, *job)
    return 0
