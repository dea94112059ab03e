"""Adopts the jobs that stock RQ wrote."""

from lanework.app import App
from lanework.queues.claims import Claim, How, Outcome
from lanework.tasks.options import Policy
from lanework.workers import verdicts


def adopt(app: App, queue: str) -> bool:
    return False


def policy_for(policy: Policy, stock: bytes) -> Policy:
    return policy


def before_start(claim: Claim, policy: Policy) -> Outcome | None:
    return verdicts.before_start(claim, policy)


def result_details(result: bytes) -> How:
    return {}
