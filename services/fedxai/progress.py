"""Shows a job as it runs."""

import sys
from collections.abc import Callable, Iterable

from fedxai.errors import JobFailed
from fedxai.status import Job
from fedxai_core.formats import plural, safe

# True shows notes and steps on standard error, and False nothing. A function gets each state of the
# job in place of the steps.
Progress = bool | Callable[[Job], object]


def say(progress: Progress, note: str) -> None:
    if progress:
        print(safe(note), file=sys.stderr)


def _shown(states: Iterable[Job]) -> Job:
    """A line for each step, and at a terminal also a live count of rounds."""
    from rich.console import Console
    from rich.text import Text

    console = Console(file=sys.stderr, markup=False, highlight=False, force_jupyter=False)
    step = ""
    with console.status("") as status:
        for job in states:
            now = safe(job.step or job.phase)
            status.update(Text(f"round {job.rounds + 1}: {now}"))
            if now != step and job.step not in ("", "starting", "closing"):
                console.print(f"  round {job.rounds + 1:>3}  {(step := now)}")
    if job.phase == "succeeded" and job.started_at and job.ended_at:
        seconds = job.ended_at - job.started_at
        console.print(f"Finished {plural(job.rounds, 'masked sum')} in {seconds:.1f} s.")
    return job


def follow(states: Iterable[Job], progress: Progress) -> Job:
    """The last of a job's states. Raises `JobFailed` unless it succeeded."""
    if progress is True:
        job = _shown(states)
    else:
        for job in states:
            if progress:
                progress(job)
    if job.phase != "succeeded":
        raise JobFailed(job)
    return job
