"""An import that survives being killed, on a queue that cannot crowd out urgent work."""

from examples.importer import catalog, supplier
from lanework import App, current

app = App()
app.queue("urgent", weight=10)
app.queue("imports", weight=1, concurrency=2)  # However many imports wait, they take two threads in all.


@app.task(queue="imports", lane="feed:{feed}")
def import_products(feed: str) -> None:
    run = current()
    while page := supplier.products(feed, after=run.cursor or 0):
        catalog.save(page)  # Commit first. A crash just here repeats this page, so saving is an upsert.
        run.checkpoint(page[-1].id)
        run.progress(page[-1].id, supplier.PRODUCTS)


@app.task(queue="urgent")
def look_up_price(product_id: int) -> int | None:
    return catalog.price(product_id)
