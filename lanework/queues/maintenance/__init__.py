"""The periodic work that keeps jobs moving: timers, expired leases and the clock."""
