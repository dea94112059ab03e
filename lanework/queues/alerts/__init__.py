"""Open alerts, and the notifications that are still to be delivered."""
