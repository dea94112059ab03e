"""An order is charged, and then shipped or refunded. A job that dies gets one handler."""

from collections import defaultdict

from tests.chaos import history as plan
from tests.chaos.checker.rules import Rules
from tests.chaos.history import Fate, Flavour, refund_of, shipment_of

_ROUNDING = 0.002  # Redis counts whole milliseconds.


class Orders(Rules):
    """One producer fills a lane, in the order of the numbers. A signal's first value is its job's number."""

    def __init__(self, setting, verdict):
        super().__init__(setting, verdict)
        self._accepted, self._effects, self._receipts_due, self._receipts = set(), set(), set(), set()
        self._began, self._ended, self._signaled, self._head, self._overtaken = {}, {}, {}, {}, {}

    def on_ordered(self, position, kind, member, pid, job, *_):
        self._accepted.add(job)

    def on_signaled(self, position, kind, member, pid, job, lane, detail, at):
        self._signaled.setdefault(job, at)

    def on_receipt_ordered(self, position, kind, member, pid, job, *_):
        self._receipts_due.add(job)

    def on_effect(self, position, step, member, pid, job, *_):
        self._effects.add(job)

    def on_started(self, position, flavour, member, pid, job, lane, *_):
        self._check_lane_is_free(job, lane)

    def on_order_ran(self, position, kind, member, pid, job, lane, detail, at):
        if job in self._began:
            return
        self._began[job] = at
        self._check_lane_is_free(job, lane)
        if job < self._head.get(lane, 0):
            self._overtaken[job] = self._head[lane]
        self._head[lane] = job

    def _check_lane_is_free(self, job, lane):
        if (head := self._head.get(lane)) and head not in self._ended:
            self.flag("out of order", f"job {job} started while order {head} held lane {lane}")

    def on_order_ended(self, position, fate, member, pid, job, lane, label, at):
        if self._ended.setdefault(job, fate) != fate:
            self.flag("workflows that went astray", f"order {job} ended in two ways")
        if fate == Fate.SHIPPED and label != job:
            self.flag("results lost", f"order {job} was shipped to {label}")
        began = self._began[job]
        if self.setting.clock_stepped(began, at):
            return
        if at - began + _ROUNDING < (plan.SIGNAL_TIMEOUT if fate == Fate.ABANDONED else plan.SLEEP):
            self.flag("run early", f"order {job} did not wait")
        if fate == Fate.ABANDONED and self._signaled.get(job, at) + _ROUNDING < began + plan.SIGNAL_TIMEOUT:
            self.flag("workflows that went astray", f"order {job} missed its signal")

    def on_receipt_ran(self, position, is_right, member, pid, job, *_):
        self._receipts.add(job)
        if not is_right:
            self.flag("results lost", f"the receipt of order {job} had the wrong outputs")

    def conclude(self):
        for job in sorted((self._accepted | self._began.keys()) - self._ended.keys()):
            self.flag("lost", f"order {job}")
        for job, later in self._overtaken.items():
            if job in self._accepted:  # An unanswered call can reach Redis after the next one.
                self.flag("out of order", f"order {later} ran before order {job}")
        for job, fate in self._ended.items():
            is_shipped = fate == Fate.SHIPPED
            self.figures["orders shipped" if is_shipped else "orders refunded"] += 1
            done = [each in self._effects for each in (job, shipment_of(job), refund_of(job))]
            if done != [True, is_shipped, not is_shipped]:
                self.flag("workflows that went astray", f"order {job}: charged, shipped, refunded: {done}")
            if is_shipped and job in self._receipts_due and job not in self._receipts:
                self.flag("lost", f"the receipt of order {job}")
        self.figures["receipts"] = len(self._receipts)


class Handlers(Rules):
    def __init__(self, setting, verdict):
        super().__init__(setting, verdict)
        self._dead, self._handlers = set(), defaultdict(set)

    def on_retried_by_operator(self, position, death, member, pid, job, lane, flavour, at):
        if Flavour(flavour) in plan.WITH_HANDLER:
            self._dead.add(job)

    def on_handled(self, position, kind, member, pid, job, lane, handler, at):
        self._handlers[job].add(handler)

    def conclude(self):
        self.figures["failure handlers"] = len(self._handlers)
        for job in sorted(self._dead | self._handlers.keys()):
            if (count := len(self._handlers[job])) != (job in self._dead):
                self.flag("handlers missed or doubled", f"job {job} had {count}")
