"""Every key that Lanework touches. docs/storage.md describes what each one holds.

A name that ends in a colon takes a suffix. Lua scripts write `K.job .. id`, and get these same names.
"""

from enum import StrEnum

FORMAT_VERSION = 2


class Key(StrEnum):
    # RQ's layout
    job = "job:"  # + id; RQ adds id:dependents and :id:dependencies
    current_job = "job:lanework-worker-"  # + a digest of the worker's name
    execution = "execution:"  # + id:run
    queue = "queue:"  # + queue: the ready list
    queues = "queues"
    wip = "wip:"  # + queue
    deferred = "deferred:"  # + queue
    scheduled = "scheduled:"  # + queue
    finished = "finished:"  # + queue
    failed = "failed:"  # + queue
    canceled = "canceled:"  # + queue
    results = "results:"  # + id
    worker = "worker:"  # + worker
    workers = "workers"
    queue_workers = "workers:"  # + queue
    rate_limit = "rl:"  # + name:allowed or name:rate_limited
    schedules = "scheduler:scheduled_jobs"  # rq-scheduler's store

    # Shared state
    settings = "lw:settings"
    counts = "lw:counts"
    tasks = "lw:tasks"
    routes = "lw:routes"
    paused = "lw:paused"
    confirm = "lw:confirm"
    room = "lw:room"
    clock = "lw:clock"
    damaged = "lw:damaged:"  # + the key that it was
    unused = "lw:unused"

    # Waiting jobs
    wakeup = "lw:bell:"  # + queue
    subqueue = "lw:ready:"  # + queue and sub-queue
    turns = "lw:turns:"  # + queue
    debounce = "lw:debounce"
    active = "lw:active"
    unjoined = "lw:unjoined"
    passed = "lw:passed:"  # + queue and what was looked for
    due = "lw:due"
    expiring = "lw:expiring"
    lanes = "lw:lanes"
    overflow = "lw:overflow:"  # + lane
    unfinished_lanes = "lw:unfinished-lanes"
    held = "lw:held"
    blocked = "lw:blocked"

    # Limits
    limits = "lw:limits"
    concurrency = "lw:concurrency:"  # + queue
    slots = "lw:slots"
    starts = "lw:starts:"  # + limiter
    pace = "lw:pace:"  # + limiter
    breaker = "lw:breaker:"  # + limiter
    open_breakers = "lw:open-breakers"
    waiters = "lw:waiters:"  # + limiter
    waiting = "lw:waiting:"  # + limiter, and then a queue, and then a sub-queue
    passed_over = "lw:passed-over:"  # + limiter and queue
    opened = "lw:opened:"  # + limiter and queue
    rechecking = "lw:rechecking"
    parked = "lw:parked:"  # + group
    groups = "lw:groups:"  # + queue
    open_groups = "lw:open:"  # + queue, and any sub-queue

    # Running jobs and their workers
    claims = "lw:claims:"  # + consumer
    in_chunks = "lw:in-chunks:"  # + queue
    leases = "lw:leases"
    stalled = "lw:stalled:"  # + the queue that is full, or nothing if Redis is
    canceling = "lw:canceling"
    heartbeats = "lw:crew"
    queue_heartbeats = "lw:crew:"  # + queue
    policy = "lw:policy:"  # + worker
    served = "lw:served"
    rescues = "lw:rescues"
    schedulers = "lw:schedulers"

    # Locks, batches, dependencies, cron and alerts
    locks = "lw:locks"
    lock = "lw:lock:"  # + state:name or line:name
    lock_wakeup = "lw:lock-bell:"  # + process
    batches = "lw:batches"
    ended_batches = "lw:batches:ended"
    batch = "lw:batch:"  # + id, id/pending, id/dead or id/jobs
    dependents = "lw:dependents:"  # + id
    releasing = "lw:releasing"
    cron = "lw:cron"
    alerts = "lw:alerts"
    notifications = "lw:notices"
    samples = "lw:samples"
    timings = "lw:timings"
    timing_slot = "lw:timings:"  # + period:position
    timing_tokens = "lw:timing-tokens"

    # Workflows
    signals = "lw:signals"
    signal_expiry = "lw:signal-expiry"
    signal_waiters = "lw:signal-waiters:"  # + name
    undelivered = "lw:undelivered"
    callers = "lw:callers:"  # + id
    abandoned = "lw:abandoned"

    # Between shards
    layout = "lw:layout"
    messages = "lw:messages:"  # + address
    addressees = "lw:addressees"
    received = "lw:received"
    remote_readers = "lw:remote-readers"
    pointers = "lw:pointers"
    fences = "lw:fences"
    permits = "lw:permits:"  # + group

    # What a job leaves behind
    attempts = "lw:attempts:"  # + id
    steps = "lw:steps:"  # + id
    causes = "lw:causes"
    dead = "lw:dead:"  # + cause
    tracebacks = "lw:tracebacks"
    history = "lw:history"
    history_by_age = "lw:history:"  # + bare or results
    readers = "lw:readers:"  # + id
    result_wakeup = "lw:result-wakeup:"  # + process
    kept = "lw:kept"
    records = "lw:records"
    record_bucket = "lw:records:"  # + number
    idempotency = "lw:idempotency"
    idempotency_expiry = "lw:idempotency-expiry"
    search = "lw:search"

    def under(self, prefix: str, suffix: str = "") -> str:
        return prefix + self.value + suffix
