"""Shows a job as it runs."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedxai_proto.v1.fedxai_pb2 import Job


def follow(updates: "Iterable[Job]") -> "Job":
    """A line for each step on standard error; at a terminal also a live count of rounds.

    Returns the finished job, and raises unless it succeeded.
    """
    from rich.console import Console
    from rich.text import Text

    from fedxai_core.errors import FedxaiError
    from fedxai_core.formats import plural, safe

    console = Console(file=sys.stderr, markup=False, highlight=False)
    step = ""
    with console.status("") as status:
        for job in updates:
            now = safe(job.step or job.phase)
            status.update(Text(f"round {job.rounds + 1}: {now}"))
            if now != step and job.step not in ("", "starting", "closing"):
                console.print(f"  round {job.rounds + 1:>3}  {(step := now)}")
    if job.phase != "succeeded":
        ending = f"failed: {safe(job.error)}" if job.error else f"was {job.phase}"
        raise FedxaiError(f"the job {safe(job.name)} {ending}")
    seconds = job.ended_at - job.started_at
    console.print(f"Finished {plural(job.rounds, 'masked sum')} in {seconds:.1f} s.")
    return job
