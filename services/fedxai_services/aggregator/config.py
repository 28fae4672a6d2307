"""The aggregator's YAML file."""

from pathlib import Path

from fedxai_core.codec import Value
from fedxai_core.errors import require
from fedxai_services.config import Address, PartyConfig, Seconds


class KubernetesConfig(Value, frozen=True):
    """The aggregator runs the TrainingJobs in its pod's namespace that name this release."""

    release: str


class DatabaseConfig(Value, frozen=True):
    """PostgreSQL, whose URL is in `url_file`. A standby takes over from a leader that has been
    silent for `lease_seconds`."""

    url_file: Path
    lease_seconds: Seconds = 15.0


class AggregatorConfig(PartyConfig, frozen=True, kw_only=True):
    """A private job goes on without a client after `grace_seconds`. A job that lacks the clients
    it needs fails after `patience_seconds`. A client has `round_seconds` to answer."""

    state: Path | None = None
    database: DatabaseConfig | None = None
    listen: Address = "[::]:8443"
    monitor: Address | None = "127.0.0.1:9090"
    grace_seconds: Seconds = 60.0
    patience_seconds: Seconds = 600.0
    round_seconds: Seconds = 1800.0
    kubernetes: KubernetesConfig | None = None

    def __post_init__(self) -> None:
        require(bool(self.state) != bool(self.database), "give either `state` or `database`")

    @property
    def place(self) -> Path | DatabaseConfig:
        """Where the state is kept."""
        place = self.state or self.database
        assert place is not None
        return place
