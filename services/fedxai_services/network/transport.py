"""gRPC settings that both ends share, and long byte strings as chunks."""

from collections.abc import Iterator

import grpc

from fedxai_core import limits
from fedxai_core.errors import require
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_services.config import CallerConfig, PartyConfig
from fedxai_services.network.proxy import proxy_for
from fedxai_services.network.trust import Trust

RECEIPTS_PER_REPLY = 256
RECEIPT_BYTES = 8192


def options(config: PartyConfig) -> list[tuple[str, int | str]]:
    """Pings keep a NAT's entry alive while clients compute, and expose a link gone silent."""
    keepalive = int(config.keepalive_seconds * 1000)
    return [
        ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
        ("grpc.max_send_message_length", limits.MESSAGE_BYTES),
        ("grpc.keepalive_time_ms", keepalive),
        ("grpc.keepalive_timeout_ms", 2 * keepalive),
        ("grpc.http2.ping_timeout_ms", 2 * keepalive),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 100),
        ("grpc.so_reuseport", 0),
    ]


def dial(config: CallerConfig, trust: Trust) -> grpc.Channel:
    """A channel keeps the certificate that it was made with, so dial again after a renewal."""
    authorities = trust.roster.ca_bundle("aggregator")
    require(authorities, f"{config.roster} lists no aggregator")
    own = trust.credentials
    extra: list[tuple[str, int | str]] = [
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.initial_reconnect_backoff_ms", 200),
        # Despite its name, this is how long one attempt may hang, as on a replica that has gone.
        ("grpc.min_reconnect_backoff_ms", 10_000),
        ("grpc.max_reconnect_backoff_ms", 2000),
    ]
    proxy = proxy_for(config)
    extra.append(("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0))
    if config.server_name:
        extra.append(("grpc.ssl_target_name_override", config.server_name))
    credentials = grpc.ssl_channel_credentials(authorities, own.key_pem, own.chain_pem)
    return grpc.secure_channel(f"dns:///{config.aggregator}", credentials, options(config) + extra)


def explain(error: grpc.RpcError, config: CallerConfig) -> str:
    """A failed handshake looks like any other lost connection, so point to the diagnosis."""
    details = error.details() or error.code().name
    if "Hostname Verification" in details:
        details = f"its certificate is not for {config.server_name or 'this host'}"
    if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
        return (
            f"cannot reach the aggregator at {config.aggregator} ({details}); "
            "`fedxai doctor` can say why"
        )
    return details


def chunks(data: bytes | memoryview) -> Iterator[pb.Chunk]:
    view = memoryview(data).cast("B")
    for offset in range(0, max(1, len(view)), limits.CHUNK_BYTES):
        end = offset + limits.CHUNK_BYTES
        yield pb.Chunk(offset=offset, data=bytes(view[offset:end]), last=end >= len(view))
