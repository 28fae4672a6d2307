"""One of several aggregators that share a PostgreSQL database: it leads, or it stands by.

Losing the database's session ends a term as a crash would: all that is in memory goes, and the
next leader resumes from the journal. A standby passes its callers' bytes on to the leader, so a
balancer may send them to any replica, and TLS still goes end to end.
"""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, suppress

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector

from fedxai_core.errors import FedxaiError
from fedxai_services.aggregator.config import AggregatorConfig, DatabaseConfig
from fedxai_services.aggregator.service import Aggregator
from fedxai_services.logs import log
from fedxai_services.network.trust import Trust
from fedxai_services.observability.metrics import leading
from fedxai_services.observability.monitor import monitoring
from fedxai_services.storage.errors import StorageError
from fedxai_services.storage.postgres import Postgres

_PAUSE_SECONDS = 0.5
_DIAL_SECONDS = 5
_RELAY_BYTES = 2**18


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


async def _pipe(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError), closing(sink):
        while data := await source.read(_RELAY_BYTES):
            sink.write(data)
            await sink.drain()


class Replica(Collector):
    def __init__(self, config: AggregatorConfig, database: DatabaseConfig) -> None:
        self._config, self._database = config, database
        Trust(config, "aggregator")  # a standby must not learn of bad files only when it is needed
        host, self._port = _split(config.listen)
        self._host = None if host in ("::", "0.0.0.0") else host
        reached_at = self._host or os.environ.get("POD_IP") or socket.gethostname()
        self._address = f"{reached_at}:{self._port}"
        self._aggregator: Aggregator | None = None
        self._leader = ""
        self._relayed: set[asyncio.StreamWriter] = set()

    def collect(self) -> Iterator[Metric]:
        aggregator = self._aggregator
        yield from aggregator.metrics.registry.collect() if aggregator else [leading(False)]

    def _ready(self) -> bool:
        aggregator = self._aggregator
        return aggregator.listening if aggregator else bool(self._leader)

    async def run(self) -> None:
        """Serves until it is cancelled, and outlasts any absence of the database."""
        registry, last_problem = CollectorRegistry(), ""
        registry.register(self)
        with monitoring(self._config.monitor, registry, self._ready):
            while True:
                try:
                    await self._take_a_turn()
                except* StorageError as errors:
                    if (problem := str(errors.exceptions[0])) != last_problem:
                        log.error("without the database, this replica cannot serve", why=problem)
                    last_problem = problem
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _take_a_turn(self) -> None:
        db = await asyncio.to_thread(Postgres, self._database.url_file, self._address)
        with closing(db):
            await self._stand_by(db)
            log.info("leading", address=self._address)
            try:
                self._aggregator = Aggregator(self._config, db)
                await self._aggregator.serve(lambda: self._keep_lease(db))
            finally:
                self._aggregator = None

    async def _keep_lease(self, db: Postgres) -> None:
        """Any statement shows the standby that the leader lives, and the leader that it leads."""
        while True:
            db.rows("SELECT 1")
            await asyncio.sleep(min(_PAUSE_SECONDS, self._database.lease_seconds / 4))

    async def _stand_by(self, db: Postgres) -> None:
        async with self._relaying():
            while not db.lead(self._database.lease_seconds):
                # The session of this address's previous process may linger.
                leader = "" if (found := db.leader()) == self._address else found
                if leader != self._leader:
                    log.info("standing by", leader=leader)
                    self._follow(leader)
                await asyncio.sleep(_PAUSE_SECONDS)

    def _follow(self, leader: str) -> None:
        self._leader = leader
        for writer in self._relayed:
            writer.transport.abort()

    @asynccontextmanager
    async def _relaying(self) -> AsyncIterator[None]:
        try:
            server = await asyncio.start_server(self._relay, self._host, self._port)
        except OSError:
            raise FedxaiError(f"cannot listen on {self._config.listen} (`listen`)") from None
        try:
            yield
        finally:
            server.close()
            self._follow("")

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._relayed.add(writer)
        with suppress(OSError), closing(writer):
            if self._leader:
                async with asyncio.timeout(_DIAL_SECONDS):
                    answers, onward = await asyncio.open_connection(*_split(self._leader))
                await asyncio.gather(_pipe(reader, onward), _pipe(answers, writer))
        self._relayed.discard(writer)
