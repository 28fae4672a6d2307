"""Runs the TrainingJobs that name this release, as jobs of the aggregator.

Each pass compares every TrainingJob with the job store and keeps nothing itself. A job records
which TrainingJob submitted it, so a crash between submitting and reporting spends nothing twice,
and there is no finalizer to hold up an uninstall.
"""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from fedxai_core.codec import digest
from fedxai_core.errors import FedxaiError, require
from fedxai_core.formats import figure, safe
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_schema
from fedxai_services.aggregator.jobs import Jobs
from fedxai_services.config import convert
from fedxai_services.kube.api import EVENT, TRAINING_JOB, ApiError, Namespace, Object
from fedxai_services.logs import log
from fedxai_services.storage.store import Job, Store

_OWNER = "trainingjob/"
_ENDED = ("Succeeded", "Failed", "Cancelled")
_BUSY_SECONDS, _RETRY_SECONDS, _IDLE_SECONDS = 0.5, 5.0, 300.0
_MESSAGE_LENGTH = 1000


def _owner(resource: Object) -> str:
    return f"{_OWNER}{resource['metadata']['name']}/{resource['metadata']['uid']}"


def _spec(resource: Object, earlier: Job | None) -> JobSpec:
    document = {key: value for key, value in resource["spec"].items() if key != "release"}
    if document.pop("sample", False):
        document["schema"] = sample_schema()
    elif "schema" not in document:
        require(earlier, "the first job needs spec.schema; `fedxai data check` drafts one")
        document["schema"] = earlier and earlier.spec.schema
    return convert(document, JobSpec, Path("spec"))


def _events(status: Object) -> Iterator[tuple[str, str]]:
    phase, job = status["phase"], status.get("job")
    if status.get("adopted"):
        yield "Adopted", f"The job {job} had this spec, so nothing was spent; use a new name"
        return
    if job:
        yield "Submitted", f"Submitted as the job {job}"
    if status.get("rounds") or phase == "Running":
        yield "Started", "The clients were asked to take part"
    if phase == "Succeeded":
        yield phase, f"Done in {status['rounds']} rounds; fetch it with `fedxai job model {job}`"
    elif phase in _ENDED:
        yield phase, status["message"] or "The job was cancelled"
    elif status["message"]:
        yield "Step", status["message"]


class Controller:
    def __init__(self, namespace: Namespace, release: str, jobs: Jobs, store: Store) -> None:
        self._namespace, self._release, self._jobs, self._store = namespace, release, jobs, store

    async def run(self) -> None:
        """Never raises: jobs and clients carry on while Kubernetes cannot be reached."""
        changed, last_problem = asyncio.Event(), ""
        arguments = asyncio.get_running_loop(), changed
        threading.Thread(target=self._watch, args=arguments, daemon=True).start()
        while True:
            changed.clear()
            try:
                pause, problem = _BUSY_SECONDS if await self.reconcile() else _IDLE_SECONDS, ""
            except Exception as error:
                pause, problem = _RETRY_SECONDS, str(error)
                if problem != last_problem:
                    unexpected = not isinstance(error, FedxaiError)
                    log.error(f"TrainingJobs must wait: {problem}", exc_info=unexpected)
            last_problem = problem
            await asyncio.sleep(_BUSY_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), pause - _BUSY_SECONDS)

    def _watch(self, loop: asyncio.AbstractEventLoop, changed: asyncio.Event) -> None:
        """It only wakes `run`, which lists afresh, so a broken watch misses nothing."""
        while not loop.is_closed():
            with suppress(ApiError, RuntimeError):
                for _ in self._namespace.changes(TRAINING_JOB):
                    loop.call_soon_threadsafe(changed.set)
            time.sleep(_RETRY_SECONDS)

    async def reconcile(self) -> bool:
        """One pass. Returns whether any TrainingJob is under way."""
        resources = [
            resource
            for resource in await asyncio.to_thread(self._namespace.items, TRAINING_JOB)
            if resource["spec"]["release"] == self._release
            and "deletionTimestamp" not in resource["metadata"]
        ]
        owners = set(map(_owner, resources))
        for job in self._store.unfinished():
            if job.submitted_by.startswith(_OWNER) and job.submitted_by not in owners:
                self._jobs.cancel(job.name)
        waiting = [r for r in resources if r.get("status", {}).get("phase") not in _ENDED]
        known = {job.submitted_by: job.name for job in self._store.jobs()}
        for resource in sorted(waiting, key=lambda r: r["metadata"]["creationTimestamp"]):
            status = self._status(resource, known.get(_owner(resource)))
            if status != resource.get("status"):
                await asyncio.to_thread(self._report, resource, status)
        return bool(waiting)

    def _submit(self, resource: Object) -> Job:
        """A TrainingJob made again finds its model if it had one, and tries again if not."""
        require("job" not in resource.get("status", {}), "the aggregator has lost this job")
        name = wanted = resource["metadata"]["name"]
        attempts = count(2)
        while (job := self._store.job(name)) is not None:
            if job.phase == "succeeded" and job.spec == _spec(resource, job):
                return job
            name = f"{wanted[:58]}.{next(attempts)}"
        return self._jobs.submit(name, _spec(resource, self._store.newest_job()), _owner(resource))

    def _status(self, resource: Object, name: str | None) -> Object:
        try:
            job = self._jobs.get(name) if name else self._submit(resource)
        except FedxaiError as error:
            return {"phase": "Failed", "message": safe(str(error))[:_MESSAGE_LENGTH]}
        seen = self._jobs.status(job)
        status = {
            "phase": seen.phase.capitalize(),
            "job": seen.name,
            "rounds": seen.rounds,
            "epsilon": f"{seen.epsilon:g} per {seen.unit}" if seen.HasField("epsilon") else "exact",
            "message": safe(seen.error or seen.step)[:_MESSAGE_LENGTH],
        }
        if seen.HasField("holdout_rmse"):
            status["holdoutRmse"] = figure(seen.holdout_rmse)
        if job.submitted_by != _owner(resource):
            status["adopted"] = True
        return status

    def _report(self, resource: Object, status: Object) -> None:
        old = resource.get("status", {})
        told = set(_events(old)) if "job" in old else set()
        for event in _events(status):
            if event not in told:
                self._record(resource, *event)
        self._namespace.set_status(TRAINING_JOB, resource, status)

    def _record(self, resource: Object, reason: str, message: str) -> None:
        name, uid = resource["metadata"]["name"], resource["metadata"]["uid"]
        now = f"{datetime.now(UTC):%FT%TZ}"
        subject = {"apiVersion": TRAINING_JOB.api_version, "kind": TRAINING_JOB.name}
        event = {
            "involvedObject": subject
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
            self._namespace.create(EVENT, f"{uid}.{digest(message.encode()).hex()[:16]}", event)
        except ApiError as error:
            log.warning(f"an Event was not recorded: {error}")
