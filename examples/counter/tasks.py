"""Three ways to add one to a value. The first loses updates."""

from examples.counter import store
from lanework import App

app = App()


@app.task
def add_bare(name: str) -> None:
    store.write(name, store.read(name) + 1)


@app.task(lane="counter:{name}")
def add_in_lane(name: str) -> None:
    store.write(name, store.read(name) + 1)


@app.task
def add_under_lock(name: str) -> None:
    with app.lock(f"counter:{name}"):
        store.write(name, store.read(name) + 1)
