import asyncio

import pytest

from lanework.queues.operations import Request, acomplete, shielded


@pytest.mark.parametrize("turns", range(1, 6))
def test_a_shielded_write_is_made_although_its_loop_is_shutting_down(app, redis, turns):
    client, written = app.store.client, []

    def write():
        written.append((yield Request(client.call, client.acall, "SET", "record", "done")))

    async def main():
        task = asyncio.create_task(acomplete(shielded(write())))
        for _ in range(turns):
            await asyncio.sleep(0)
        return task

    assert asyncio.run(main()).cancelled()
    assert (written, redis.get("record")) == ([b"OK"], b"done")
