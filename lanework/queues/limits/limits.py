"""Limits and paused tasks, and the jobs that wait for them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from lanework.queues.connection.keys import Key
from lanework.queues.limits.settings import LimitsByTask, LimitSettings
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting import scripts
from lanework.queues.scripting.replies import at, pairs, redis_now, unpacked
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject
from lanework.values.names import plain_name
from lanework.values.rates import Rate

_MOST_GROUPS, _MOST_FIELDS = 2000, 10_000
_PROBE_SECONDS = 300

_Settings = tuple[int | None, Rate | None, bool, bool]
"""Concurrency, rate, whether it is per tenant, and whether it has a breaker."""


@dataclass(frozen=True)
class LimitState:
    """`in_use` and `waiting` are over all tenants. A job under two limits waits for both."""

    name: str
    concurrency: int | None
    rate: str | None
    per_tenant: bool
    in_use: int
    waiting: int
    paused_until: datetime | None
    tasks: tuple[str, ...]
    open_breakers: int
    """0 or 1, unless the limit is per tenant."""


@dataclass(frozen=True)
class PausedTask:
    name: str
    since: datetime
    waiting: int
    """Jobs that a worker has reached and set aside."""


class Limits(Subject):
    def enforce_settings(self) -> bool:
        """Does a slice of what a change of settings has left to do. Returns True if there is more."""
        return bool(scripts.run(self._client, "limits/enforce_settings"))

    def states(self, declared: Iterable[LimitSettings], by_task: LimitsByTask) -> list[LimitState]:
        """The limits that are in force, and the `declared` ones where no running worker has them."""
        in_force, tasks = self.published()
        settings = {
            limit.name: (limit.concurrency, limit.rate, limit.per_tenant, bool(limit.breaker))
            for limit in declared
        }
        settings |= in_force
        for task, limits in by_task.items():
            for limit in limits:
                tasks[limit.name].add(task)
        if not settings:
            return []

        in_use = Counter[str]()
        for limiter, count in self._fields(Key.slots).items():
            in_use[limiter.partition("\t")[0]] += number(count)
        paused, parked, now = self._fields(Key.paused), self._parked(), redis_now(self._client)
        open_breakers, states = self.open_breakers(now), []
        for name, (concurrency, rate, per_tenant, has_breaker) in sorted(settings.items()):
            until = at(paused.get(f"limit:{name}"))
            states.append(
                LimitState(
                    name=name,
                    concurrency=concurrency,
                    rate=str(rate) if rate else None,
                    per_tenant=per_tenant,
                    in_use=in_use[f"limit:{name}"],
                    waiting=sum(parked[task] for task in tasks[name] if f"task:{task}" not in paused),
                    paused_until=until if until > now else None,
                    tasks=tuple(sorted(tasks[name])),
                    open_breakers=open_breakers[name] if has_breaker else 0,
                )
            )
        return states

    def open_breakers(self, now: datetime) -> Counter[str]:
        """By limit. One whose cooldown is over still counts while its probe may be running."""
        key, since = Key.open_breakers.under(self._client.prefix), (now.timestamp() - _PROBE_SECONDS) * 1000
        (limiters,) = self._pipeline([("ZRANGE", key, since, "+inf", "BYSCORE", "LIMIT", 0, _MOST_FIELDS)])
        return Counter(text(each).removeprefix("limit:").partition("\t")[0] for each in limiters or ())

    @operation
    def limiter_state(self, name: str, limiter: str) -> Operation[list[Any]]:
        """As they are stored: the end of the limit's pause, and the limiter's breaker, slots and timer."""
        prefix = self._client.prefix
        return self._pipeline.requests(
            [
                ("HGET", Key.paused.under(prefix), f"limit:{name}"),
                ("GET", Key.breaker.under(prefix, limiter)),
                ("HGET", Key.slots.under(prefix), limiter),
                ("ZSCORE", Key.due.under(prefix), f"@{limiter}"),
            ]
        )

    def resume(self, name: str) -> None:
        """Ends the limit's pause, and closes its breakers."""
        limiter = f"limit:{plain_name(name, 'The name of the limit')}"
        scripts.run(self._client, "admin/set_flag", "resume", "limit", name)
        # Each tenant's share has a breaker of its own, and a timer for the end of the pause.
        for key, mark in ((Key.open_breakers, ""), (Key.due, "@")):
            scan, cursor = ("ZSCAN", key.under(self._client.prefix)), None
            while cursor != b"0":
                cursor, found = self._client.call(
                    *scan, cursor or 0, "MATCH", f"{mark}{limiter}\t*", "COUNT", 1000
                )
                for each in found[::2]:
                    scripts.run(self._client, "admin/set_flag", "resume", "limit", each.partition(b":")[2])

    def paused_tasks(self) -> list[PausedTask]:
        paused = {name[5:]: since for name, since in self._fields(Key.paused).items() if name[:5] == "task:"}
        parked = self._parked() if paused else Counter()
        return [PausedTask(name, at(since), parked[name]) for name, since in sorted(paused.items())]

    def _fields(self, key: Key) -> dict[str, bytes]:
        (flat,) = self._pipeline([("HRANDFIELD", key.under(self._client.prefix), _MOST_FIELDS, "WITHVALUES")])
        return {text(name): value for name, value in pairs(flat)}

    def _parked(self) -> Counter[str]:
        """By task. Where a queue has more than 2,000 groups (tenants), it is an estimate from that many."""
        prefix, parked = self._client.prefix, Counter[str]()
        (queues,) = self._pipeline([("SMEMBERS", Key.queues.under(prefix))])
        keys = [Key.groups.under(prefix, text(q).removeprefix(Key.queue.under(prefix))) for q in queues or ()]
        for key, total in zip(keys, self._pipeline([("SCARD", key) for key in keys]), strict=True):
            if not total:
                continue
            groups = [text(group) for group in self._pipeline([("SRANDMEMBER", key, _MOST_GROUPS)])[0] or ()]
            sizes = self._pipeline([("LLEN", Key.parked.under(prefix, group)) for group in groups])
            sampled = Counter[str]()
            for group, size in zip(groups, sizes, strict=True):
                sampled[f"{group}\n".split("\n")[1]] += size or 0
            parked.update({task: round(size * total / len(groups)) for task, size in sampled.items()})
        return parked

    @operation
    def published(self) -> Operation[tuple[dict[str, _Settings], defaultdict[str, set[str]]]]:
        """The settings that are in force, and the tasks, of each limit."""
        settings: dict[str, _Settings] = {}
        tasks: defaultdict[str, set[str]] = defaultdict(set)
        key, heartbeats = Key.settings.under(self._client.prefix), Key.heartbeats.under(self._client.prefix)
        packed, any_worker = yield from self._pipeline.requests(
            [("HGET", key, "limits_in_force"), ("EXISTS", heartbeats)]
        )
        with suppress(TypeError, ValueError, AttributeError, OverflowError):
            for task, limits in unpacked(packed).items() if any_worker else ():
                for name, concurrency, starts, period, per_tenant, *breaker in limits:
                    rate = Rate(number(starts), number(period) // 1000) if starts else None
                    settings[text(name)] = (
                        number(concurrency) or None,
                        rate,
                        bool(per_tenant),
                        bool(breaker),
                    )
                    tasks[text(name)].add(text(task))
        return settings, tasks
