import os

import killer
import sqlalchemy as sa
from probes import record
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from lanework import App
from lanework.contrib.sqlalchemy import Outbox


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    lane: Mapped[str]
    token: Mapped[str]


url = os.environ["SHOP_DATABASE"]
engine = sa.create_engine(url, connect_args={"timeout": 30} if url.startswith("sqlite") else {})
app = App()
outbox = Outbox(app, engine, Base.metadata)


@app.task(lane="{lane}")
def ship(lane, token):
    record("shipped", lane, token)


def place_order(lane, token, keep):
    with Session(engine) as session:
        session.add(Order(lane=lane, token=token))
        outbox.enqueue(session, ship.prepare(lane, token))
        if keep:
            session.commit()


if __name__ == "__main__":
    Base.metadata.create_all(engine)
    place_order("a", "warm-up", keep=False)  # so that a producer gets to work before it is killed
    engine.dispose()
    print("ready", flush=True)
    killer.run(place_order)
