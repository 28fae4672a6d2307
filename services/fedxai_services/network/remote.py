"""The aggregator's API as operators and auditors call it."""

import time
from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import Self

import grpc

from fedxai_core.codec import to_json
from fedxai_core.errors import FedxaiError
from fedxai_core.spec import JobSpec
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_proto.v1.fedxai_pb2_grpc import FederationStub, JobsStub
from fedxai_security.identity.roster import ROLES
from fedxai_services.config import CallerConfig
from fedxai_services.network.transport import dial, explain
from fedxai_services.network.trust import Trust

_CALL_SECONDS = 30
_DOWNLOAD_SECONDS = 600
_RESTART_SECONDS = 120


def _joined(chunks: Iterable[pb.Chunk]) -> bytes:
    return b"".join(chunk.data for chunk in chunks)


class Remote:
    """Use it in a `with` block, which turns gRPC's errors into messages."""

    def __init__(self, config: CallerConfig) -> None:
        self._config = config
        self._channel = dial(config, Trust(config, *ROLES))
        self._jobs = JobsStub(self._channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._channel.close()
        if isinstance(error, grpc.RpcError):
            raise FedxaiError(explain(error, self._config)) from None

    def describe(self) -> pb.Description:
        stub = FederationStub(self._channel)
        found: pb.Description = stub.Describe(pb.DescribeRequest(), timeout=_CALL_SECONDS)
        return found

    def submit(self, spec: JobSpec, name: str = "", model_name: str = "") -> pb.Job:
        submission = pb.Submission(name=name, spec=to_json(spec).decode(), model_name=model_name)
        job: pb.Job = self._jobs.Submit(submission, timeout=_CALL_SECONDS)
        return job

    def plan(self, spec: JobSpec) -> pb.JobPlan:
        submission = pb.Submission(spec=to_json(spec).decode())
        plan: pb.JobPlan = self._jobs.Plan(submission, timeout=_CALL_SECONDS)
        return plan

    def get(self, name: str) -> pb.Job:
        job: pb.Job = self._jobs.Get(pb.JobName(name=name), timeout=_CALL_SECONDS)
        return job

    def cancel(self, name: str) -> pb.Job:
        job: pb.Job = self._jobs.Cancel(pb.JobName(name=name), timeout=_CALL_SECONDS)
        return job

    def jobs(self) -> list[pb.Job]:
        return list(self._jobs.List(pb.ListRequest(), timeout=_CALL_SECONDS))

    def watch(self, name: str) -> Iterator[pb.Job]:
        """Follows a job to its end, also across a restart of the aggregator."""
        deadline = 0.0
        while True:
            heard = False
            try:
                for job in self._jobs.Watch(pb.JobName(name=name)):
                    heard = True
                    yield job
                return
            except grpc.RpcError as error:
                if heard:
                    deadline = time.monotonic() + _RESTART_SECONDS
                lost = error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
                if not lost or time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def model(self, name: str = "") -> bytes:
        return _joined(self._jobs.GetModel(pb.JobName(name=name), timeout=_DOWNLOAD_SECONDS))

    def served(self, model_name: str = "") -> pb.Served:
        name = pb.ModelName(name=model_name)
        served: pb.Served = self._jobs.GetServed(name, timeout=_CALL_SECONDS)
        return served

    def promote(self, job: str, model_name: str = "") -> pb.Served:
        promotion = pb.Promotion(job=job, model_name=model_name)
        served: pb.Served = self._jobs.Promote(promotion, timeout=_CALL_SECONDS)
        return served

    def withdraw(self, job: str = "", model_name: str = "") -> pb.Served:
        promotion = pb.Promotion(job=job, model_name=model_name)
        served: pb.Served = self._jobs.Withdraw(promotion, timeout=_CALL_SECONDS)
        return served

    def prune(self, keep: int) -> list[str]:
        return list(self._jobs.Prune(pb.PruneRequest(keep=keep), timeout=_DOWNLOAD_SECONDS).names)

    def audit_bundle(self) -> bytes:
        return _joined(self._jobs.ExportAudit(pb.ExportRequest(), timeout=_DOWNLOAD_SECONDS))
