"""A whole federation on this machine, for one job."""

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from fedxai.federation import Federation
from fedxai.progress import Progress, say
from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import Model, decode_model
from fedxai_core.tables import ReadOptions, Table
from fedxai_core.tables.memory import table_of
from fedxai_security.durable.files import write_durably
from fedxai_services.job_options import JobOptions
from fedxai_services.simulation.local import LocalFederation
from fedxai_services.simulation.setup import prepare

_AS_FOUND = ReadOptions()
# A process that dies here does not come back.
_PATIENCE = {"graceSeconds": 5, "patienceSeconds": 5}


def _is_site(data: object) -> bool:
    return isinstance(data, str | PathLike | Mapping) or hasattr(data, "columns")


def _source(data: Any, label: str) -> Path | Table:
    if isinstance(data, str | PathLike):
        return Path(data)
    if not _is_site(data):
        raise TypeError(f"{label} must be a data frame, a dict of columns or a path")
    try:
        table = table_of(data)
    except FedxaiError as error:
        raise FedxaiError(f"{label}: {error}") from None
    return Table({name: table[name] for name in table.columns}, label)


def _sites(data: Any) -> tuple[list[Path | Table], list[str] | None]:
    """Each site's rows, and the sites' names if `data` gives any."""
    if isinstance(data, Mapping) and data and all(map(_is_site, data.values())):
        names = list(map(str, data))
        return [_source(site, f"the frame {name!r}") for name, site in data.items()], names
    if isinstance(data, list | tuple):
        return [_source(site, f"frame {n}") for n, site in enumerate(data, 1)], None
    return [_source(data, "the frame")], None


@contextmanager
def _scratch() -> Iterator[Path]:
    """The folder holds copies of the rows, so a signal that would end Python unwinds instead."""
    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) is signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        fatal = []
    for number in fatal:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        with tempfile.TemporaryDirectory(prefix="fedxai-") as folder:
            yield Path(folder)
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def simulate(
    data: Any = None,
    *,
    clients: int | None = None,
    person_column: str | None = None,
    each_row_is_a_person: bool = False,
    read: ReadOptions = _AS_FOUND,
    out: str | PathLike[str] | None = None,
    progress: Progress = True,
    **options: Unpack[JobOptions],
) -> Model:
    """Trains a model with the real aggregator and clients, as processes on this machine.

    Args:
        data: A list of data frames or paths, or a dict of them by name, with one for each client.
            A single one is dealt among the clients. None is the generated sample.
        clients: How many clients a single frame or the sample has. The default is 5.
        person_column: The column that says whose each row is. Left open, it is a column of person
            ids that repeat, if there is one.
        each_row_is_a_person: States that no person has two rows.
        read: How to read files that are ambiguous.
        out: A folder for model.json, report.html, metrics.prom and the files for an audit.
            Without it, nothing is left on disk.
        progress: False for silence, or a function that gets each state of the job.
        options: The job: `target`, `inputs`, `method`, `epsilon` and the rest of `JobOptions`.
    """
    tell = partial(say, progress)
    sources, names = ([], None) if data is None else _sites(data)
    if data is not None and not sources:
        raise TypeError("the list of data frames is empty")
    with _scratch() as scratch:
        spec, members = prepare(
            sources,
            scratch,
            options,
            names=names,
            clients=clients,
            person_column=person_column,
            each_row_is_a_person=each_row_is_a_person,
            read=read,
            say=tell,
        )
        if out is not None:
            Path(out).mkdir(parents=True, exist_ok=True)
        with LocalFederation(scratch, members, _PATIENCE) as local:
            tell(
                f"Starting an aggregator and {len(members)} clients. CA and ledgers are throwaway."
            )
            # More processes than cores would only add to the time that starting takes.
            local.start_all(os.cpu_count() or 1)
            model = Federation(local.config("operator"), progress=progress).run(spec, "simulation")
            if out is not None:
                for line in _write_results(local, model, Path(out)):
                    tell(line)
    return decode_model(model)


def _write_results(local: LocalFederation, model: bytes, out: Path) -> list[str]:
    from fedxai_services.report.evidence import leave_evidence

    files = {"model.json": model, "metrics.prom": local.metrics().encode()}
    for name, content in files.items():
        write_durably(out / name, content, 0o644)
    check = leave_evidence(local, out)
    written = ", ".join(str(out / name) for name in (*files, "report.html", "audit"))
    return [f"Wrote {written}", f"Check the signed log with: {check}"]
