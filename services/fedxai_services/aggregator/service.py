"""The aggregator process."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import grpc
from prometheus_client import CollectorRegistry

from fedxai_core import limits
from fedxai_core.errors import FedxaiError
from fedxai_proto.v1 import fedxai_pb2_grpc as stubs
from fedxai_security.durable.database import InUse, NeedsOwner
from fedxai_security.identity.roster import ROLES
from fedxai_services.aggregator.api import Api
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.hub import Hub
from fedxai_services.aggregator.jobs import Jobs
from fedxai_services.aggregator.metrics import Metrics
from fedxai_services.logs import log
from fedxai_services.network.transport import options
from fedxai_services.network.trust import REFRESH_SECONDS, Trust
from fedxai_services.observability.monitor import monitoring
from fedxai_services.storage.store import Store
from fedxai_services.storage.tables import Engine

if TYPE_CHECKING:
    from fedxai_services.aggregator.trainingjobs import Controller

# One connection cannot crowd out the others.
_STREAMS_PER_CONNECTION = 32
# Left to itself, gRPC widens a fast link's window until whole answers wait in its buffers, and
# keeps megabytes of read buffer for each connection afterwards.
_BUFFERS = [
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 2 * limits.CHUNK_BYTES),
    ("grpc.experimental.tcp_max_read_buffer_size", 2**16),
]


def _tls(trust: Trust) -> grpc.ServerCredentials:
    """Each handshake uses the newest certificate and the newest roster's CAs."""
    used = trust.credentials, trust.roster

    def configuration() -> grpc.ServerCertificateConfiguration:
        own, roster = used
        pairs = [(own.key_pem, own.chain_pem)]
        return grpc.ssl_server_certificate_configuration(pairs, roster.ca_bundle(*ROLES))

    def fetch() -> grpc.ServerCertificateConfiguration | None:
        nonlocal used
        if used[0] is trust.credentials and used[1] is trust.roster:
            return None
        used = trust.credentials, trust.roster
        return configuration()

    return grpc.dynamic_ssl_server_credentials(
        configuration(),
        fetch,  # type: ignore[arg-type]  # None keeps the last one, which the stubs leave out
        require_client_authentication=True,
    )


class Aggregator:
    """`db` is a database that this process leads. Without one, the state is in `config.state`."""

    def __init__(self, config: AggregatorConfig, db: Engine | None = None) -> None:
        place = db or config.state
        assert place is not None
        self._config = config
        self.trust = trust = Trust(config, "aggregator")
        self.store = Store(place, lambda: trust.credentials)
        self.metrics = Metrics(self.store, trust)
        self.hub = Hub(trust, self.store, self.metrics)
        self.jobs = Jobs(config, self.hub, self.store, self.metrics)
        self.listening = False

    async def _follow_files(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            await asyncio.to_thread(self.trust.refresh)
            self.hub.sweep()
            self.metrics.read_receipts()

    async def _run_training_jobs(self) -> None:
        def controller(release: str) -> "Controller":
            from fedxai_services.aggregator.trainingjobs import Controller
            from fedxai_services.kube.api import Namespace

            return Controller(Namespace.of_pod(retries=1), release, self.jobs, self.store)

        if self._config.kubernetes:
            # Loading Kubernetes' client takes seconds, in which a leader must not fall silent.
            await (await asyncio.to_thread(controller, self._config.kubernetes.release)).run()

    def _server(self) -> grpc.aio.Server:
        streams = "grpc.max_concurrent_streams", _STREAMS_PER_CONNECTION
        server = grpc.aio.server(options=[*options(self._config), streams, *_BUFFERS])
        api = Api(self.hub, self.jobs, self.store, self.metrics)
        stubs.add_FederationServicer_to_server(api, server)
        stubs.add_JobsServicer_to_server(api, server)
        try:
            server.add_secure_port(self._config.listen, _tls(self.trust))
        except RuntimeError:
            raise FedxaiError(f"cannot listen on {self._config.listen} (`listen`)") from None
        return server

    async def run(self) -> None:
        """Serves until it is cancelled. It is ready without clients, or none could join."""
        monitor = monitoring(self._config.monitor, self.metrics.registry, lambda: self.listening)
        with closing(self.store), monitor:
            await self.serve()

    async def serve(self, *others: Callable[[], Coroutine[None, None, None]]) -> None:
        """Serves until it is cancelled, or until one of `others`, which run beside it, raises."""
        server = self._server()
        await server.start()
        self.listening = True
        log.info("aggregator started", listen=self._config.listen)
        try:
            async with asyncio.TaskGroup() as tasks:
                for work in (self.jobs.run, self._follow_files, self._run_training_jobs, *others):
                    tasks.create_task(work())
        finally:
            self.listening = False
            await server.stop(None)


async def await_state(config: AggregatorConfig) -> Aggregator:
    """A pod waits for its owner, alive and unready, since `fedxai restore` must run in it."""
    try:
        return Aggregator(config)
    except NeedsOwner as error:
        if not config.kubernetes:
            raise
        log.error(f"waiting for its owner: {error}")
    with monitoring(config.monitor, CollectorRegistry(), lambda: False):
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            with suppress(NeedsOwner, InUse):
                return Aggregator(config)


async def run_on_disk(config: AggregatorConfig) -> None:
    """Serves from the SQLite file in `config.state` until it is cancelled."""
    await (await await_state(config)).run()
