"""The storage side of importing jobs from RQ's clients and the direct call."""
