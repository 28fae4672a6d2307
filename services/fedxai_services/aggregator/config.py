"""The aggregator's YAML file."""

from pathlib import Path

from fedxai_core.codec import Value
from fedxai_services.config import Address, PartyConfig, Seconds


class KubernetesConfig(Value, frozen=True):
    """The aggregator runs the TrainingJobs in its pod's namespace that name this release."""

    release: str


class AggregatorConfig(PartyConfig, frozen=True, kw_only=True):
    """A private job goes on without a client after `grace_seconds`. A job that lacks the clients
    it needs fails after `patience_seconds`. A client has `round_seconds` to answer."""

    state: Path
    listen: Address = "[::]:8443"
    monitor: Address | None = "127.0.0.1:9090"
    grace_seconds: Seconds = 60.0
    patience_seconds: Seconds = 600.0
    round_seconds: Seconds = 1800.0
    kubernetes: KubernetesConfig | None = None
