"""Which models a job may score: only those that cannot have been trained on its holdout.

A client holds out the persons whose keyed hash is below the job's `holdout`, so a smaller holdout
lies within a larger one. The key lives in its ledger. Where each row is a person, the hash is of
the whole row as the catalogue reads it. Clients' receipts show a change of either.
"""

from collections import defaultdict
from typing import NamedTuple

from fedxai_core.codec import unpack
from fedxai_core.errors import FedxaiError, require
from fedxai_core.model.file import Model, decode_model
from fedxai_core.spec import JobSpec
from fedxai_core.study.evaluate import scored
from fedxai_security.ledger.entries import read_entry
from fedxai_security.secure_sum.views import Terms
from fedxai_services.storage.jobs import Job
from fedxai_services.storage.store import Store


class _Split(NamedTuple):
    """What decides a client's holdout. `resets` counts restores and changes of what a person is."""

    chain: bytes = b""
    resets: int = 0
    catalogue: bytes = b""
    by_person: bool = False


def _changes(store: Store, jobs: list[Job]) -> dict[str, str]:
    """For each job whose holdout may not be today's, the reason."""
    now: dict[str, _Split] = defaultdict(_Split)
    then: dict[tuple[str, str], set[_Split]] = defaultdict(set)
    for client, data in store.receipts():
        link, split = read_entry(data).link, now[client]
        entry = link.record
        now[client] = _Split(
            link.chain,
            split.resets + (entry.kind in ("restore", "unit")),
            entry.catalogue or split.catalogue,
            entry.standing.unit == "person",
        )
        if entry.account and entry.kind in ("reserve", "floor", "charge", "exact"):
            then[entry.account.job, client].add(now[client])
    reasons = {}
    for job in jobs:
        for client in job.clients.split():
            for split in then[job.name, client] or [_Split()]:
                # Once a ledger has been charged, another person column needs a reset.
                same_persons = split.by_person and not job.spec.exact
                if split[:2] != now[client][:2]:
                    reasons[job.name] = f"{client} has another ledger, or has restored or reset it"
                elif split.catalogue != now[client].catalogue and not same_persons:
                    reasons[job.name] = f"{client} has changed its catalogue"
    return reasons


def models_for(spec: JobSpec, store: Store) -> list[Model]:
    """The models that `spec` scores, if any. Raises unless it can score each of them fairly."""
    jobs = []
    for name in spec.study.models if spec.study else ():
        job = store.job(name)
        if not (job and job.terms and job.phase == "succeeded") or job.spec.study:
            raise FedxaiError(f"no job named {name[:80]!r} has trained a model in this federation")
        refusal, held = f"{name!r} may have been trained on today's holdout", job.spec.holdout
        require(unpack(job.terms, Terms, "the job").version > 1, f"{refusal}: it is of fedxai 0.1")
        require(held, f"{refusal}: it was trained on all rows")
        require(held >= spec.holdout, f"{refusal}: give a holdout of at most {held:g}, as it had")
        jobs.append(job)
    for name, reason in _changes(store, jobs).items() if jobs else ():
        raise FedxaiError(
            f"{name!r} may have been trained on today's holdout: since then, {reason}. "
            "Train it again"
        )
    models = [decode_model(store.models.intact(job.name)) for job in jobs]
    for model in models:
        scored(model, spec.schema)
    return models
