"""Model files, which of them is served under each name, and who has been handed them.

A name has a stack of promoted models, whose top is served. Every change is in the signed log.
"""

from fedxai_core.codec import digest
from fedxai_core.errors import FedxaiError, require
from fedxai_security.audit.log import Fetched, Promoted, Pruned, Withdrawn
from fedxai_security.identity.roster import check_name
from fedxai_services.storage.signed_log import SignedLog
from fedxai_services.storage.tables import Engine, next_number


class Models:
    """A model goes by the name of its job. `by` is the member or rule that the log credits."""

    def __init__(self, db: Engine, log: SignedLog) -> None:
        self._db, self._log = db, log

    def kept(self) -> list[str]:
        """Those that have not been pruned, oldest first."""
        query = "SELECT name FROM jobs JOIN models ON name = job ORDER BY number"
        return [name for (name,) in self._db.rows(query)]

    def read(self, job: str) -> bytes | None:
        """Unchecked: compare it with the digest in the log."""
        return next(
            (d for (d,) in self._db.rows("SELECT data FROM models WHERE job = ?", job)), None
        )

    def intact(self, job: str) -> bytes:
        """The model of a job that has succeeded."""
        data = self.read(job)
        if data is None:
            raise FedxaiError(f"the model of {job!r} has been pruned")
        require(
            digest(data) == self._log.model_digest(job),
            f"the stored model of {job!r} is damaged: restore the state from a backup",
        )
        return data

    def stacks(self) -> dict[str, list[str]]:
        """For each name that has ever been served, its promoted models, oldest first."""
        stacks: dict[str, list[str]] = {}
        query = "SELECT name, job, withdrawn FROM promotions ORDER BY number"
        for name, job, withdrawn in self._db.rows(query):
            stacks.setdefault(name, []).extend([] if withdrawn else [job])
        return stacks

    def served(self) -> dict[str, str]:
        return {name: stack[-1] for name, stack in self.stacks().items() if stack}

    def push(self, job: str, name: str) -> None:
        """For a transaction that also logs the promotion."""
        self._db.rows(
            f"INSERT INTO promotions VALUES ({next_number('promotions')}, ?, ?, 0)", name, job
        )

    def _drop(self, job: str, name: str) -> None:
        self._db.rows("UPDATE promotions SET withdrawn = 1 WHERE name = ? AND job = ?", name, job)

    def promote(self, job: str, name: str, by: str) -> None:
        """A model is in a stack once, so one that was promoted before moves to the top."""
        check_name(name, "the model's name")
        if self.served().get(name) != job:
            with self._log.writing(Promoted(job, self._log.model_digest(job), by, name)):
                self._drop(job, name)
                self.push(job, name)

    def withdraw(self, name: str, by: str, expected: str = "") -> None:
        """With the `expected` job, a call that is repeated cannot withdraw a second model."""
        job = self.served().get(name)
        if job is None:
            raise FedxaiError(f"no model is served as {name[:80]!r}")
        require(expected in ("", job), f"the model served as {name!r} is that of {job!r}")
        with self._log.writing(Withdrawn(job, self._log.model_digest(job), by, name)):
            self._drop(job, name)

    def hand_out(self, jobs: list[str], by: str) -> list[str]:
        """Logs that these models are about to be sent, and returns those that are new to `by`."""
        had = {job for (job,) in self._db.rows("SELECT job FROM fetches WHERE caller = ?", by)}
        if new := [job for job in jobs if job not in had]:
            with self._log.writing(*(Fetched(j, self._log.model_digest(j), by) for j in new)):
                for job in new:
                    self._db.rows("INSERT INTO fetches VALUES (?, ?)", job, by)
        return new

    def prune(self, keep: int, by: str) -> list[str]:
        """Deletes all but the `keep` newest, the served ones, and the one before each of those."""
        studies = {name for (name,) in self._db.rows("SELECT name FROM jobs WHERE model_name = ''")}
        kept = [job for job in self.kept() if job not in studies]
        spared = {job for stack in self.stacks().values() for job in stack[-2:]}
        old = [job for job in kept[: max(0, len(kept) - keep)] if job not in spared]
        for job in old:
            with self._log.writing(Pruned(job, self._log.model_digest(job), by)):
                self._db.rows("DELETE FROM promotions WHERE job = ? AND withdrawn = 0", job)
                self._db.rows("DELETE FROM models WHERE job = ?", job)
        self._db.tidy()
        return old
