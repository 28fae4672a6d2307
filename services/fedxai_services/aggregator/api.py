"""The gRPC services. Every call starts by checking the caller against the roster."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import grpc
from cryptography import x509

from fedxai_core.codec import from_json, to_json
from fedxai_core.errors import FedxaiError, require
from fedxai_core.spec import JobSpec
from fedxai_proto import PROTOCOL
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.audit.verify.bundle import Contents, make_bundle
from fedxai_security.identity.roster import ROLES, IdentityError, Role, identity_of
from fedxai_services.aggregator.hub import Hub
from fedxai_services.aggregator.jobs import Jobs, NoSuchJob
from fedxai_services.aggregator.metrics import Metrics
from fedxai_services.aggregator.planning import dry_run, member
from fedxai_services.aggregator.studies import models_for
from fedxai_services.logs import log
from fedxai_services.network.transport import chunks
from fedxai_services.storage.errors import Damaged, Deposed, StorageError
from fedxai_services.storage.jobs import DEFAULT_MODEL_NAME, Job
from fedxai_services.storage.store import Store

Context = grpc.aio.ServicerContext[Any, Any]

_READERS: tuple[Role, ...] = ("operator", "auditor")
_HELLO_SECONDS = 10
_WATCH_PAUSE = 0.05
_SPEC_BYTES = 2**19
_VERSION = version("fedxai")


def _spec(request: pb.Submission) -> JobSpec:
    data = request.spec.encode()
    require(len(data) <= _SPEC_BYTES, f"the job's spec is over the limit of {_SPEC_BYTES:,} bytes")
    return from_json(data, JobSpec, "the job")


def _who(certificate: x509.Certificate) -> str:
    identity = identity_of(certificate)
    return f"{identity.role} {identity.name}"


class Api:
    """Serves both `Federation` and `Jobs`."""

    def __init__(self, hub: Hub, jobs: Jobs, store: Store, metrics: Metrics) -> None:
        self._hub, self._jobs, self._store, self._metrics = hub, jobs, store, metrics

    def _caller(self, context: Context, roles: tuple[Role, ...]) -> x509.Certificate:
        pem = next(iter(context.auth_context().get("x509_pem_cert", ())), None)
        if pem is None:
            raise IdentityError("the caller has no certificate")
        certificate = x509.load_pem_x509_certificate(pem)
        self._hub.trust.roster.identify(certificate, roles, time.time())
        return certificate

    @asynccontextmanager
    async def _serving(self, context: Context, *roles: Role) -> AsyncIterator[x509.Certificate]:
        try:
            yield self._caller(context, roles)
        except IdentityError as error:
            log.warning("call denied", peer=context.peer(), why=str(error))
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        except NoSuchJob as error:
            await context.abort(grpc.StatusCode.NOT_FOUND, str(error))
        except FedxaiError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error)[:1000])
        except Deposed:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "this replica no longer leads")
        except (StorageError, Damaged) as error:
            await context.abort(grpc.StatusCode.INTERNAL, f"the aggregator's state: {error}")

    async def Join(self, _: AsyncIterator[pb.Reply], context: Context) -> None:
        async with self._serving(context, "client") as certificate:
            try:
                first = await asyncio.wait_for(context.read(), _HELLO_SECONDS)
            except TimeoutError:
                first = None
            if not (isinstance(first, pb.Reply) and first.HasField("hello")):
                raise FedxaiError("a stream must begin with a hello")
            session = self._hub.admit(certificate, first.hello)
            greeting = asyncio.create_task(self._jobs.close(session))
            try:
                why = await self._hub.serve(session, first.hello.nonce, context.read, context.write)
            finally:
                greeting.cancel()
            raise FedxaiError(f"the aggregator ended the stream: {why}")

    async def Describe(self, _: pb.DescribeRequest, context: Context) -> pb.Description:
        async with self._serving(context, *ROLES) as certificate:
            roster, newest = self._hub.trust.roster, self._store.newest_training()
            clients = [member(self._hub, name) for name in roster.clients]
            if identity_of(certificate).role not in _READERS:
                clients = [pb.Member(name=c.name, connected=c.connected) for c in clients]
            return pb.Description(
                federation=roster.federation,
                version=_VERSION,
                protocol=PROTOCOL,
                time=time.time(),
                clients=clients,
                schema=to_json(newest.spec.schema).decode() if newest else "",
            )

    async def Submit(self, request: pb.Submission, context: Context) -> pb.Job:
        async with self._serving(context, "operator") as certificate:
            by = identity_of(certificate).name
            job = self._jobs.submit(request.name, _spec(request), by, request.model_name)
            return self._jobs.status(job)

    async def Plan(self, request: pb.Submission, context: Context) -> pb.JobPlan:
        async with self._serving(context, "operator"):
            models_for(spec := _spec(request), self._store)
            return await dry_run(self._hub, spec)

    async def Cancel(self, request: pb.JobName, context: Context) -> pb.Job:
        async with self._serving(context, "operator"):
            return self._jobs.status(self._jobs.cancel(request.name))

    async def Get(self, request: pb.JobName, context: Context) -> pb.Job:
        async with self._serving(context, *_READERS):
            return self._jobs.status(self._jobs.get(request.name))

    async def List(self, _: pb.ListRequest, context: Context) -> None:
        async with self._serving(context, *_READERS):
            served = self._store.models.served()
            for job in self._store.jobs():
                await context.write(self._jobs.status(job, served))

    async def Watch(self, request: pb.JobName, context: Context) -> None:
        async with self._serving(context, *_READERS):
            shown = pb.Job()
            while not shown.HasField("ended_at"):
                self._caller(context, _READERS)
                status = self._jobs.status(self._jobs.get(request.name))
                if status == shown:
                    await self._jobs.changed.wait()
                else:
                    await context.write(shown := status)
                    await asyncio.sleep(_WATCH_PAUSE)

    def _model(self, job: Job) -> bytes:
        phase = job.phase
        require(phase == "succeeded", f"the job {job.name!r} has no model: its phase is {phase}")
        return self._store.models.intact(job.name)

    def _hand_out(self, jobs: list[str], certificate: x509.Certificate) -> None:
        if self._store.models.hand_out(jobs, caller := _who(certificate)) and self._store.head:
            self._metrics.fetched(caller, self._store.head.link.time)

    async def GetModel(self, request: pb.JobName, context: Context) -> None:
        async with self._serving(context, *_READERS) as certificate:
            name = request.name
            job = self._jobs.get(name) if name else self._store.newest_training("succeeded")
            if job is None:
                raise NoSuchJob("no job has succeeded yet")
            model = self._model(job)
            self._hand_out([job.name], certificate)
            for chunk in chunks(model):
                await context.write(chunk)

    async def ExportAudit(self, _: pb.ExportRequest, context: Context) -> None:
        async with self._serving(context, *_READERS) as certificate:
            # No await comes between these, so they show one moment.
            kept = self._store.models.kept()
            self._hand_out(kept, certificate)
            entries, receipts, now = self._store.log(), self._store.receipts(), time.time()
            models = {}
            for name in kept:
                models[name] = self._store.model(name) or b""
                require(models[name], "a model was pruned during the export: export again")
                await asyncio.sleep(0)
            contents = Contents(entries, [data for _, data in receipts], models)
            bundle = await asyncio.to_thread(
                make_bundle, contents, self._hub.trust.credentials, now
            )
            for chunk in chunks(bundle):
                await context.write(chunk)

    def _served(self, name: str) -> pb.Served:
        stack = self._store.models.stacks().get(name)
        if not stack:
            return pb.Served(model_name=name, withdrawn=stack is not None)
        return pb.Served(model_name=name, job=stack[-1], model=self._store.model_digest(stack[-1]))

    async def GetServed(self, request: pb.ModelName, context: Context) -> pb.Served:
        async with self._serving(context, *_READERS):
            return self._served(request.name or DEFAULT_MODEL_NAME)

    async def Promote(self, request: pb.Promotion, context: Context) -> pb.Served:
        async with self._serving(context, "operator") as certificate:
            job = self._jobs.get(request.job)
            require(not job.spec.study, f"the job {job.name!r} made figures, and no model to serve")
            self._model(job)
            name = request.model_name or job.model_name
            self._store.models.promote(job.name, name, _who(certificate))
            self._jobs.announce()
            return self._served(name)

    async def Withdraw(self, request: pb.Promotion, context: Context) -> pb.Served:
        async with self._serving(context, "operator") as certificate:
            name = request.model_name or DEFAULT_MODEL_NAME
            self._store.models.withdraw(name, _who(certificate), request.job)
            self._jobs.announce()
            return self._served(name)

    async def Prune(self, request: pb.PruneRequest, context: Context) -> pb.PrunedJobs:
        async with self._serving(context, "operator") as certificate:
            require(request.keep, "keep at least the newest model")
            return pb.PrunedJobs(names=self._store.models.prune(request.keep, _who(certificate)))
