"""The floor under a round: the same mTLS streams, with nothing but an echo at each end."""

import asyncio
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path
from queue import SimpleQueue
from statistics import median

import grpc

from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_proto.v1 import fedxai_pb2_grpc as stubs
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.config import ClientConfig, load
from fedxai_services.network.transport import dial, options
from fedxai_services.network.trust import Trust
from fedxai_services.simulation.local import LocalFederation


async def fan_out(federation: LocalFederation, rounds: int) -> float:
    """The median time to hear back from every client. The federation must not be running."""
    config = load(federation.config("aggregator"), AggregatorConfig)
    own = Trust(config, "aggregator").credentials
    joined: asyncio.Queue[grpc.aio.ServicerContext] = asyncio.Queue()

    class Holder(stubs.FederationServicer):
        async def Join(self, _: AsyncIterator, context: grpc.aio.ServicerContext) -> None:
            joined.put_nowait(context)
            await asyncio.Future()

    async def ask(stream: grpc.aio.ServicerContext) -> None:
        await stream.write(pb.Request(round=pb.Round(view=bytes(160))))
        await stream.read()

    server = grpc.aio.server(options=options(config))
    stubs.add_FederationServicer_to_server(Holder(), server)
    tls = grpc.ssl_server_credentials([(own.key_pem, own.chain_pem)], federation.ca.public, True)
    server.add_secure_port(config.listen, tls)
    await server.start()
    command = [sys.executable, "-m", "benchmarks.bare_stream"]
    echoes = [subprocess.Popen([*command, federation.config(name)]) for name in federation.clients]
    try:
        streams, times = [await joined.get() for _ in echoes], []
        for _ in range(rounds):
            start = time.perf_counter()
            await asyncio.gather(*map(ask, streams))
            times.append(time.perf_counter() - start)
        return median(times)
    finally:
        for echo in echoes:
            echo.kill()
            echo.wait()
        await server.stop(None)


if __name__ == "__main__":
    settings = load(Path(sys.argv[1]), ClientConfig)
    outbox: SimpleQueue[pb.Reply] = SimpleQueue()
    with dial(settings, Trust(settings, "client")) as channel:
        for _ in stubs.FederationStub(channel).Join(iter(outbox.get, None)):
            outbox.put(pb.Reply(answer=pb.Chunk(data=bytes(32))))
