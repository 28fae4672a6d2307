"""Copies of the aggregator's state or a client's ledger, and the way back from one."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fedxai_core.errors import FedxaiError, require
from fedxai_security.durable.database import InUse, consistent_copy, stage
from fedxai_security.identity.roster import Signed, identity_of, load_certificate
from fedxai_security.ledger import ledger
from fedxai_security.ledger.entries import read_entry
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.client.service import anchor_of, open_ledger
from fedxai_services.config import ClientConfig, convert, read_yaml
from fedxai_services.network.trust import Trust
from fedxai_services.storage import store

_RESTORED = "the aggregator was restored from a backup; submit the job again under a new name"
_RESTART = "The service is running. Restart it now: the backup takes effect when it next starts."


def _config(path: Path) -> AggregatorConfig | ClientConfig:
    document = read_yaml(path)
    if isinstance(document, dict) and "aggregator" in document:
        return convert(document, ClientConfig, path)
    return convert(document, AggregatorConfig, path)


def take(path: Path) -> bytes:
    """The database of the party that this file configures, which may be running."""
    config = _config(path)
    return consistent_copy(
        config.state / (ledger if isinstance(config, ClientConfig) else store).FILE
    )


def restore(path: Path, data: bytes) -> list[str]:
    """Checks a backup, puts it in place, and returns what its owner should know."""
    config = _config(path)
    config.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    notes: list[str] = []
    try:
        if isinstance(config, ClientConfig):
            _restore_ledger(config, data, notes)
        else:
            _restore_state(config, data, notes)
    except InUse:
        notes.append(_RESTART)
    return notes


@contextmanager
def _unpacked(data: bytes, target: Path, table: str) -> Iterator[Path]:
    """Yields the folder of a trial copy, which is staged if the block finds nothing wrong."""
    with TemporaryDirectory(dir=target.parent, prefix=".") as folder:
        copy = Path(folder, target.name)
        copy.write_bytes(data)
        try:
            with closing(sqlite3.connect(copy)) as db:
                db.execute(f"SELECT count(*) FROM {table}")
        except sqlite3.Error as error:
            raise FedxaiError(f"this is not a whole backup of {target.name} ({error})") from None
        yield copy.parent
        stage(target, consistent_copy(copy))


def _check_owner(signed: Signed, trust: Trust) -> None:
    owner, own = identity_of(load_certificate(signed.certificate)), trust.credentials.identity
    require(owner == own, f"the backup is that of {owner}, not {own}")


def _restore_state(config: AggregatorConfig, data: bytes, notes: list[str]) -> None:
    """Jobs that the backup shows unfinished may have run since, and must not be paid for again."""
    trust = Trust(config, "aggregator")

    def opened(folder: Path) -> closing[store.Store]:
        return closing(store.Store(folder, lambda: trust.credentials))

    with _unpacked(data, config.state / store.FILE, "log") as folder, opened(folder) as state:
        if state.head:
            _check_owner(state.head.signed, trust)
        for job in state.unfinished():
            state.end(job.name, "failed", _RESTORED)
            notes.append(f"The job {job.name} was {job.phase} in the backup, and is now failed.")
    with opened(config.state) as state:
        notes.append(f"Restored {len(state.jobs())} jobs.")


def _restore_ledger(config: ClientConfig, data: bytes, notes: list[str]) -> None:
    trust, anchored = Trust(config, "client"), anchor_of(config).read()
    with _unpacked(data, config.state / ledger.FILE, "entries") as folder:
        head = ledger.read_ledger(folder)[-1]
        _check_owner(head.signed, trust)
        if anchored:
            same = read_entry(anchored).link.chain == head.link.chain
            require(same, "the backup is of another ledger than the one that the anchor records")
        else:
            notes.append("The anchor has gone too, so charges since the backup are not counted.")
    with closing(open_ledger(config, trust)) as restored:
        notes.append(f"Restored the ledger: {restored.standing}.")
