"""A running federation, as its operator or auditor sees it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Unpack

import grpc

from fedxai.errors import NoSuchJob, NotAllowed, Unreachable
from fedxai.progress import Progress, follow, say
from fedxai.status import Client, Job, Plan, Served, status_of
from fedxai_core.choices.survey import Survey, survey
from fedxai_core.codec import from_json
from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import Model, decode_model
from fedxai_core.offer import Offer
from fedxai_core.schema import Schema
from fedxai_core.spec import JobSpec
from fedxai_core.study.evaluation import Evaluation
from fedxai_core.study.summary import Summary
from fedxai_services.config import CallerConfig, load
from fedxai_services.job_options import JobOptions, Names, job_spec, offers_of
from fedxai_services.network.remote import Remote
from fedxai_services.network.transport import explain
from fedxai_services.study.jobs import StudyOptions, describe_spec, evaluate_spec

_ERRORS: dict[grpc.StatusCode, type[FedxaiError]] = {
    grpc.StatusCode.UNAVAILABLE: Unreachable,
    grpc.StatusCode.DEADLINE_EXCEEDED: Unreachable,
    grpc.StatusCode.PERMISSION_DENIED: NotAllowed,
    grpc.StatusCode.NOT_FOUND: NoSuchJob,
}


class Federation:
    """`config` is an operator's or an auditor's YAML file, as `fedxai init` or `join` wrote it.
    Notes and the steps of jobs are shown on standard error, unless `progress` is False. It may also
    be a function, which then gets each state of a job.

    Each call dials anew. So there is nothing to close, threads may share one object, and it
    outlasts a renewed certificate or a restarted aggregator.
    """

    def __init__(self, config: str | PathLike[str], *, progress: Progress = True) -> None:
        self._config = load(Path(config).absolute(), CallerConfig)
        self._progress, self._say = progress, partial(say, progress)

    def __repr__(self) -> str:
        return f"<Federation at {self._config.aggregator}>"

    @contextmanager
    def _remote(self) -> Iterator[Remote]:
        with Remote(self._config) as remote:
            try:
                yield remote
            except grpc.RpcError as error:
                raise _ERRORS.get(error.code(), FedxaiError)(explain(error, self._config)) from None

    def clients(self) -> list[Client]:
        """Every client on the roster, with what is left of its budget."""
        with self._remote() as remote:
            return [status_of(member, Client) for member in remote.describe().clients]

    def wait_for_clients(self, seconds: float = 120) -> list[Client]:
        """`clients`, once the aggregator answers and all are connected. Raises after `seconds`."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                clients = self.clients()
                away = ", ".join(client.name for client in clients if not client.connected)
                if not away:
                    return clients
                problem = FedxaiError(f"{away} did not connect: `fedxai doctor` there can say why")
            except Unreachable as error:
                problem = error
            if time.monotonic() > deadline:
                raise problem
            time.sleep(0.1)

    def offers(self) -> dict[str, Offer]:
        """The public part of each catalogue, by the name of its client."""
        with self._remote() as remote:
            return offers_of(remote.describe())

    def columns(self) -> Survey:
        """What the clients offer, and where they disagree. It is free."""
        return survey(self.offers())

    def spec(self, *, clients: Names = (), **options: Unpack[JobOptions]) -> JobSpec:
        """The job that these options describe, among the named `clients` or else among all.

        Its schema comes from the catalogues if there is a `target`, and else from the newest job.
        """
        with self._remote() as remote:
            found = remote.describe()
        newest = from_json(found.schema.encode(), Schema, "the schema") if found.schema else None
        return job_spec(options, offers_of(found), newest, clients=clients, say=self._say)

    def plan(self, *, clients: Names = (), **options: Unpack[JobOptions]) -> Plan:
        """Whether each client would take this job, and how it would spend. It is free."""
        spec = self.spec(clients=clients, **options)
        with self._remote() as remote:
            return status_of(remote.plan(spec), Plan)

    def submit(self, name: str = "", *, clients: Names = (), **options: Unpack[JobOptions]) -> Job:
        """Queues a job. The same `name` and options again give the first job, and spend nothing."""
        return self._submit(self.spec(clients=clients, **options), name)

    def _submit(self, spec: JobSpec, name: str) -> Job:
        with self._remote() as remote:
            return status_of(remote.submit(spec, name), Job)

    def run(self, spec: JobSpec, name: str = "") -> bytes:
        """Submits `spec`, waits for it, and returns its `result`."""
        return self.result(self.wait(self._submit(spec, name).name).name)

    def wait(self, name: str = "") -> Job:
        """Follows the named job, or the newest, and raises `JobFailed` unless it succeeds.

        An interrupt ends the waiting, and not the job.
        """
        name = name or self.job().name
        with self._remote() as remote:
            return follow((status_of(job, Job) for job in remote.watch(name)), self._progress)

    def train(self, name: str = "", *, clients: Names = (), **options: Unpack[JobOptions]) -> Model:
        """`submit`, `wait` and `model` in one call."""
        return decode_model(self.run(self.spec(clients=clients, **options), name))

    def describe(
        self, columns: Names | None = None, *, name: str = "", **options: Unpack[StudyOptions]
    ) -> Summary:
        """Runs a job that releases a Table 1 of these `columns`, or of all that are on offer."""
        spec = describe_spec(self.offers(), columns, options, self._say)
        return from_json(self.run(spec, name), Summary, "the summary")

    def evaluate(self, *jobs: str, name: str = "", **options: Unpack[StudyOptions]) -> Evaluation:
        """Runs a job that scores the models of one or two `jobs` on the holdout."""
        spec = evaluate_spec(self.offers(), [(job, self.model(job)) for job in jobs], options)
        return from_json(self.run(spec, name), Evaluation, "the evaluation")

    def jobs(self) -> list[Job]:
        """Oldest first."""
        with self._remote() as remote:
            return [status_of(job, Job) for job in remote.jobs()]

    def job(self, name: str = "") -> Job:
        """The named job, or the newest."""
        with self._remote() as remote:
            jobs = [remote.get(name)] if name else remote.jobs()
        if not jobs:
            raise NoSuchJob("no job has been submitted yet")
        return status_of(jobs[-1], Job)

    def cancel(self, name: str) -> Job:
        """What the job has spent stays spent, and the rest of its reservation is freed."""
        with self._remote() as remote:
            return status_of(remote.cancel(name), Job)

    def result(self, name: str = "") -> bytes:
        """The file that a job released, byte for byte as the signed log vouches for it."""
        with self._remote() as remote:
            return remote.model(name)

    def model(self, name: str = "") -> Model:
        """The model of the named job, or of the one that succeeded last."""
        return decode_model(self.result(name))

    def served(self, model_name: str = "") -> Served:
        """Which job's model `fedxai serve` serves under this name, or under "default"."""
        with self._remote() as remote:
            return status_of(remote.served(model_name), Served)

    def promote(self, job: str, model_name: str = "") -> Served:
        """Serves the model of `job` in place of the present one."""
        with self._remote() as remote:
            return status_of(remote.promote(job, model_name), Served)

    def withdraw(self, job: str = "", model_name: str = "") -> Served:
        """Goes back to the model that was served before. If given, `job` must be the served one."""
        with self._remote() as remote:
            return status_of(remote.withdraw(job, model_name), Served)

    def prune(self, keep: int) -> list[str]:
        """Deletes all models but the `keep` newest, each served one and the one before it.
        Returns the names of their jobs."""
        with self._remote() as remote:
            return remote.prune(keep)

    def audit_bundle(self) -> bytes:
        """The signed log, the receipts and the models, for `fedxai audit verify`."""
        with self._remote() as remote:
            return remote.audit_bundle()
