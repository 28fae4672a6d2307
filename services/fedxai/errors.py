"""What the API raises. Each is a `FedxaiError`, whose text is meant for people."""

from fedxai.status import Job
from fedxai_core.errors import FedxaiError
from fedxai_core.formats import safe

__all__ = ["FedxaiError", "JobFailed", "NoSuchJob", "NotAllowed", "Unreachable"]


class Unreachable(FedxaiError):
    """The aggregator did not answer, or the TLS handshake failed."""


class NotAllowed(FedxaiError):
    """The caller is not on the aggregator's roster, or its role may not make this call."""


class NoSuchJob(FedxaiError):
    """The aggregator knows no such job."""


class JobFailed(FedxaiError):
    """A job failed or was cancelled. `job` is its last state."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        job = self.job
        ending = f"failed: {job.error}" if job.error else f"was {job.phase}"
        return safe(f"the job {job.name} {ending}")
