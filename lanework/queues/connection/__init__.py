"""The way to Redis, on redis-py: URLs, finding the primary, pools, retries and key names.

The rules are written once, as coroutines. An event loop awaits them over an `AsyncConnection`. A thread runs
them over a `SyncConnection`, whose methods block and never suspend, so `run_sync` needs no loop.
"""
