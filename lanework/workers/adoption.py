"""Adopts the jobs that stock RQ wrote."""

from lanework.app import App
from lanework.queues.claims import How
from lanework.tasks.options import Policy


def adopt(app: App, queue: str) -> bool:
    return False


def policy_for(policy: Policy, stock: bytes) -> Policy:
    return policy


def result_details(result: bytes) -> How:
    return {}
