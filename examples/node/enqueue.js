// Enqueues three jobs straight to Redis, and prints their ids. Start a worker on tasks.py first.
import { randomUUID } from "node:crypto";
import { createClient } from "redis";

const PREFIX = "rq:";
const redis = await createClient({ url: process.env.LANEWORK_REDIS_URL }).connect();

const script = await redis.hGet(`${PREFIX}lw:settings`, "script:enqueue-v1");
if (!script) throw new Error("No Lanework worker has started on this Redis yet.");

// After a dropped connection, call again with the same id: that never makes a second job.
function enqueue(job, id = randomUUID()) {
  return redis.eval(script, { keys: [PREFIX], arguments: [id, JSON.stringify(job)] });
}

const paid = { task: "orders.record", args: [7, "paid"], idempotency_key: "event-1" };
console.log(await enqueue(paid));
console.log(await enqueue(paid)); // a duplicate, which does not run
console.log(await enqueue({ task: "orders.record", kwargs: { order_id: 7, event: "shipped" } }));

await redis.close();
