"""The jobs that one waits for, and those that wait for it."""

from collections.abc import Sequence
from dataclasses import dataclass

from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.jobs.reading import Jobs
from lanework.queues.jobs.records import JobInfo
from lanework.queues.scripting.replies import plain_name
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject

MOST_IN_WORKFLOW = 100


@dataclass(frozen=True)
class Link:
    """Reads as "`job_id` <relation> `other_id`"."""

    job_id: str
    relation: str
    other_id: str


@dataclass(frozen=True)
class Workflow:
    jobs: list[JobInfo]
    """Oldest first."""
    links: list[Link]
    is_whole: bool


class Relatives(Subject):
    def __init__(self, client: Client, jobs: Jobs) -> None:
        super().__init__(client)
        self._jobs = jobs

    def count_dependents(self, ids: Sequence[str]) -> int:
        """Those that wait directly for these. One that waits for two counts twice."""
        keys = (Key.dependents.under(self._client.prefix, each) for each in ids)
        return sum(count or 0 for count in self._pipeline([("ZCARD", key) for key in keys]))

    def workflow(self, job: JobInfo) -> Workflow:
        """The jobs that are joined to this one, the nearest first, as far as Redis still has their links."""
        jobs, links = [job], dict[Link, None]()
        seen, is_whole = {job.id}, True
        for each in jobs:
            found = self._links_of(each)
            links |= dict.fromkeys(found)
            new = [*dict.fromkeys(i for link in found for i in (link.job_id, link.other_id) if i not in seen)]
            room = MOST_IN_WORKFLOW - len(seen)
            is_whole &= len(new) <= room
            seen.update(new[:room])
            jobs += self._jobs.infos(new[:room])
        shown = [link for link in links if link.job_id in seen and link.other_id in seen]
        return Workflow(sorted(jobs, key=lambda each: (str(each.created_at), each.id)), shown, is_whole)

    def _links_of(self, job: JobInfo) -> list[Link]:
        prefix = self._client.prefix
        outputs, dependents, readers, callers = self._pipeline(
            [
                ("HGET", Key.job.under(prefix, job.id), "outputs"),
                *(
                    ("ZRANGE", key.under(prefix, job.id), 0, MOST_IN_WORKFLOW)
                    for key in (Key.dependents, Key.readers, Key.callers)
                ),
            ]
        )
        # A reader that begins with # is a caller of result(), and one with / is a batch.
        later = [text(each) for each in (*(dependents or ()), *(readers or ())) if each[:1] not in b"#/"]
        called = [step.called for step in self._jobs.steps(job.id) if step.called]
        return [
            *(Link(job.id, "runs after", plain_name(each)) for each in (*job.after, *text(outputs).split())),
            *(Link(plain_name(each), "runs after", job.id) for each in later),
            *(Link(job.id, "calls", each) for each in called),
            *(Link(plain_name(text(each).partition(" ")[0]), "calls", job.id) for each in callers or ()),
            *([Link(job.handled_by, "was told of the death of", job.id)] if job.handled_by else []),
        ]
