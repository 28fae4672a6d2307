"""Runs the TrainingJobs that name this release, as jobs of the aggregator.

Each pass compares every TrainingJob with the job store and keeps nothing itself. A job records
which TrainingJob submitted it, so a crash between submitting and reporting spends nothing twice,
and there is no finalizer to hold up an uninstall.
"""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from typing import cast

from fedxai_core.codec import digest
from fedxai_core.errors import FedxaiError, require
from fedxai_core.formats import figure, safe
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_schema
from fedxai_services.aggregator.jobs import Jobs, Unheard
from fedxai_services.aggregator.promotion import describe
from fedxai_services.job_options import JobOptions, job_spec
from fedxai_services.kube.api import TRAINING_JOB, ApiError, Namespace, Object
from fedxai_services.logs import log
from fedxai_services.storage.errors import StorageError
from fedxai_services.storage.jobs import DEFAULT_MODEL_NAME, Job
from fedxai_services.storage.store import Store

_OWNER = "trainingjob/"
_ENDED = ("Succeeded", "Failed", "Cancelled")
_BUSY_SECONDS, _RETRY_SECONDS, _IDLE_SECONDS = 0.5, 5.0, 300.0
_MESSAGE_LENGTH = 1000
_OWN_KEYS = "release", "modelName", "promote", "sample"
# These are as on the command line. The other keys are a `JobSpec`'s own.
_OPTIONS = "target", "inputs", "outcome", "exposure", "rising", "falling", "filter", "derive"
_LOST = (
    "the aggregator has lost this job. Restore a backup that holds it, or delete this TrainingJob "
    "and create it again, which spends budget again"
)


def _owner(resource: Object) -> str:
    return f"{_OWNER}{resource['metadata']['name']}/{resource['metadata']['uid']}"


def _events(status: Object) -> Iterator[tuple[str, str]]:
    phase, job = status["phase"], status.get("job")
    if status.get("adopted") and phase == "Succeeded":
        yield "Adopted", f"The job {job} had this spec, so nothing was spent; use a new name"
        return
    if job and "rounds" in status:
        yield "Submitted", f"Submitted as the job {job}"
    if status.get("rounds") or phase == "Running":
        yield "Started", "The clients were asked to take part"
    if phase == "Succeeded":
        yield phase, f"Done in {status['rounds']} rounds; fetch it with `fedxai job model {job}`"
        if status.get("servedAs"):
            yield "Promoted", f"Its model is served as {', '.join(status['servedAs'])}"
        elif status["message"]:
            yield "NotPromoted", status["message"]
    elif phase in _ENDED:
        yield phase, status["message"] or "The job was cancelled"
    elif status["message"]:
        yield "Step", status["message"]


class Controller:
    def __init__(self, namespace: Namespace, release: str, jobs: Jobs, store: Store) -> None:
        self._namespace, self._release, self._jobs, self._store = namespace, release, jobs, store

    async def run(self) -> None:
        """Never raises: jobs and clients carry on while Kubernetes cannot be reached."""
        stop, last_problem = threading.Event(), ""
        arguments = asyncio.get_running_loop(), stop
        threading.Thread(target=self._watch, args=arguments, daemon=True).start()
        try:
            while True:
                # Awaited from before the pass, so that a change during it is not missed.
                changed = asyncio.create_task(self._jobs.changed.wait(_IDLE_SECONDS))
                try:
                    pause, problem = 0.0 if await self.reconcile() else None, ""
                except Exception as error:
                    pause, problem = _RETRY_SECONDS, str(error)
                    if problem != last_problem:
                        unexpected = not isinstance(error, FedxaiError | StorageError)
                        log.error(f"TrainingJobs must wait: {problem}", exc_info=unexpected)
                last_problem = problem
                await asyncio.sleep(_BUSY_SECONDS)
                await asyncio.wait([changed], timeout=pause)
                changed.cancel()
        finally:
            stop.set()

    def _watch(self, loop: asyncio.AbstractEventLoop, stop: threading.Event) -> None:
        """It only wakes `run`, which lists afresh. While the watch fails, that becomes polling."""

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(self._jobs.changed.fire)

        while not stop.is_set():
            with suppress(ApiError):
                for _ in self._namespace.changes():
                    wake()
            wake()
            stop.wait(_RETRY_SECONDS)

    async def reconcile(self) -> bool:
        """One pass. Returns whether any TrainingJob is under way."""
        resources = [
            resource
            for resource in await asyncio.to_thread(self._namespace.training_jobs)
            if resource["spec"]["release"] == self._release
            and "deletionTimestamp" not in resource["metadata"]
        ]
        owners = set(map(_owner, resources))
        for job in self._store.unfinished():
            if job.submitted_by.startswith(_OWNER) and job.submitted_by not in owners:
                self._jobs.cancel(job.name)
        known = {job.submitted_by: job for job in self._store.jobs()}
        served, busy = self._store.models.served(), False
        for resource in sorted(resources, key=lambda r: r["metadata"]["creationTimestamp"]):
            old = resource.get("status", {})
            if old.get("phase") in _ENDED and "job" not in old:
                continue  # it was refused, and stays so
            status = self._status(resource, known.get(_owner(resource)), served)
            busy |= status["phase"] not in _ENDED
            if status != old:
                await asyncio.to_thread(self._report, resource, status)
        return busy

    def _spec(self, resource: Object, earlier: Job | None) -> JobSpec:
        """With no columns of its own, it takes those of the `earlier` job."""
        given = resource["spec"]
        settings = {key: given[key] for key in given.keys() - {*_OWN_KEYS, *_OPTIONS}}
        options = {key: given[key] for key in given.keys() & _OPTIONS} | {"settings": settings}
        from_catalogues = given.keys() & {"target", "filter", "derive"}
        offers = self._jobs.offers(given.get("clients", ())) if from_catalogues else {}
        newest = (
            sample_schema() if given.get("sample") else earlier.spec.schema if earlier else None
        )
        require(newest or given.keys() & {"target", "schema"}, "the first job needs spec.target")
        return job_spec(cast(JobOptions, options), offers, newest)

    def _submit(self, resource: Object) -> Job:
        """A TrainingJob made again finds its model if it had one, and tries again if not.

        It takes no name that clients have paid under, even if the aggregator has lost that job.
        """
        name = wanted = resource["metadata"]["name"]
        model_name = resource["spec"].get("modelName", DEFAULT_MODEL_NAME)
        attempts = count(2)
        while (job := self._store.job(name)) or self._store.is_lost(name):
            done = job and job.phase == "succeeded" and job.model_name == model_name
            if job and done and job.spec == self._spec(resource, job):
                return job
            name = f"{wanted[:58]}.{next(attempts)}"
        spec = self._spec(resource, self._store.newest_training(prefer=model_name))
        promote = resource["spec"].get("promote", "IfFirst")
        return self._jobs.submit(name, spec, _owner(resource), model_name, promote)

    def _status(self, resource: Object, job: Job | None, served: dict[str, str]) -> Object:
        """`job` is the one that this TrainingJob submitted, if the store has it."""
        old = resource.get("status", {})
        if job is None and "job" in old:
            job = self._store.job(old["job"]) if old.get("adopted") else None
            if job is None:
                remembered = {key: old[key] for key in ("job", "adopted") if key in old}
                return {"phase": "Failed", "message": _LOST, **remembered}
        try:
            job = job or self._submit(resource)
        except Unheard as error:
            return {"phase": "Pending", "message": str(error)[:_MESSAGE_LENGTH]}
        except FedxaiError as error:
            return {"phase": "Failed", "message": safe(str(error))[:_MESSAGE_LENGTH]}
        seen, holdout = self._jobs.status(job, served), job.result.holdout
        passed_over = seen.not_promoted and not seen.served_as
        note = f"not promoted: {seen.not_promoted}" if passed_over else ""
        optional = {
            "holdout": holdout and describe(holdout),
            "holdoutRmse": seen.HasField("holdout_rmse") and figure(seen.holdout_rmse),
            "clients": list(seen.clients),
            "absent": list(seen.absent),
            "servedAs": list(seen.served_as),
            "adopted": job.submitted_by != _owner(resource),
        }
        return {
            "phase": seen.phase.capitalize(),
            "job": seen.name,
            "rounds": seen.rounds,
            "epsilon": f"{seen.epsilon:g} per {seen.unit}" if seen.HasField("epsilon") else "exact",
            "message": safe(seen.error or seen.step or note)[:_MESSAGE_LENGTH],
            **{key: value for key, value in optional.items() if value},
        }

    def _report(self, resource: Object, status: Object) -> None:
        old = resource.get("status", {})
        told = set(_events(old)) if "job" in old else set()
        for event in _events(status):
            if event not in told:
                self._record(resource, *event)
        self._namespace.set_status(resource, status)

    def _record(self, resource: Object, reason: str, message: str) -> None:
        name, uid = resource["metadata"]["name"], resource["metadata"]["uid"]
        now = f"{datetime.now(UTC):%FT%TZ}"
        event = {
            "involvedObject": TRAINING_JOB
            | {"namespace": self._namespace.name, "name": name, "uid": uid},
            "type": "Warning" if reason == "Failed" else "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": "fedxai-aggregator"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            # Named by what it says, so that a step which comes round again is recorded once.
            self._namespace.create_event(f"{uid}.{digest(message.encode()).hex()[:16]}", event)
        except ApiError as error:
            log.warning(f"an Event was not recorded: {error}")
