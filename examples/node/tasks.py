"""The task that enqueue.js names. Run it with: lanework worker -A tasks"""

from lanework import App

app = App()


@app.task(name="orders.record", queue="orders", lane="order:{order_id}")
def record(order_id: int, event: str) -> str:
    return f"order {order_id} is {event}"
