"""Runs a service until it is told to stop.

As `python -m fedxai_services.processes ROLE CONFIG...` it is a child of `LocalFederation`, and
ends when its standard input does: so it cannot outlive its parent, however that dies.
"""

import os
import signal
import sqlite3
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

from fedxai_core.errors import FedxaiError
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.config import ClientConfig, load
from fedxai_services.logs import log
from fedxai_services.storage.errors import Damaged, StorageError


@contextmanager
def _naming_failures() -> Iterator[None]:
    """A service cannot go on once its database turns out to be damaged."""
    try:
        yield
    except* (sqlite3.Error, StorageError, Damaged, FedxaiError) as errors:
        error = errors.exceptions[0]
        if isinstance(error, FedxaiError):
            raise error from None
        raise FedxaiError(f"cannot use the state ({error}); restore it from a backup") from None


@_naming_failures()
def run_aggregator(path: Path) -> None:
    import asyncio

    from fedxai_services.aggregator.service import run_on_disk

    config = load(path, AggregatorConfig)

    async def serve() -> None:
        if config.database:
            from fedxai_services.aggregator.replica import Replica

            task = asyncio.create_task(Replica(config, config.database).run())
        else:
            task = asyncio.create_task(run_on_disk(config))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(serve())


@_naming_failures()
def run_client(path: Path) -> None:
    from fedxai_services.client.service import Client

    if threading.current_thread() is threading.main_thread():
        # Stopping at any point is safe, since a charge is on disk before its answer exists.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    Client(load(path, ClientConfig), path).run()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _run_child(role: str, paths: list[Path]) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if len(paths) == 1:
        (run_aggregator if role == "aggregator" else run_client)(paths[0])
    else:
        pool = ThreadPoolExecutor(len(paths))
        ended, _ = wait([pool.submit(run_client, path) for path in paths], None, FIRST_COMPLETED)
        ended.pop().result()


def main(role: str, *paths: str) -> None:
    try:
        _run_child(role, [Path(path) for path in paths])
    except (FedxaiError, OSError) as error:
        log.error(str(error))
        os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
