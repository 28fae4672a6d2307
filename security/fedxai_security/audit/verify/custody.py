"""What became of each model: who fetched it, when it was served, and whether it was deleted."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fedxai_security.audit.log import Fetched, Handled, Promoted, Record, Withdrawn
from fedxai_security.audit.verify.faults import expect
from fedxai_security.audit.verify.releases import Job
from fedxai_security.audit.verify.verdict import Event
from fedxai_security.identity.chain import Link


class Custody(NamedTuple):
    """`pruned` names the jobs whose model was deleted. `served` has the job behind each name."""

    events: list[Event]
    pruned: set[str]
    served: dict[str, str]


def read_custody(links: Iterable[Link[Record]], jobs: Sequence[Job]) -> Custody:
    """Replays the records about models, each of which must be about a model that then existed."""
    made = {job.terms.job: job for job in jobs if job.phase == "succeeded"}
    promoted = defaultdict[str, list[str]](list)
    events, pruned = list[Event](), set[str]()
    for link in links:
        record, what = link.record, f"entry {link.sequence} of the log"
        if not isinstance(record, Handled):
            continue
        job = made.get(record.job)
        model = f"the {job.result if job else 'model'} of the job {record.job[:80]!r}"
        expect(
            job and job.ended and job.ended.model == record.model,
            "swapped",
            f"{what} is about a model that the job {record.job[:80]!r} did not make",
        )
        expect(job and job.end < link.sequence, "reordered", f"{what} comes before {model}")
        expect(record.job not in pruned, "reordered", f"{what} uses {model}, which had been pruned")
        by = record.by[:80]
        if isinstance(record, Promoted):
            promoted[record.name].append(record.job)
            text = f"{model} was promoted as {record.name[:80]!r} by {by}"
        elif isinstance(record, Withdrawn):
            stack = promoted[record.name]
            expect(record.job in stack, "truncated", f"the log lacks the promotion of {model}")
            stack[:] = [name for name in stack if name != record.job]
            text = f"{model} was withdrawn from {record.name[:80]!r} by {by}"
        elif isinstance(record, Fetched):
            text = f"{model} was fetched by {by}"
        else:
            in_use = any(stack[-1:] == [record.job] for stack in promoted.values())
            expect(not in_use, "edited", f"{what} prunes {model}, which was being served")
            for stack in promoted.values():
                stack[:] = [name for name in stack if name != record.job]
            pruned.add(record.job)
            text = f"{model} was pruned by {by}"
        kind = type(record).__name__.lower()
        events.append(Event(link.time, by, kind, f"T{text[1:]}.", record.job))
    return Custody(events, pruned, {name: stack[-1] for name, stack in promoted.items() if stack})
