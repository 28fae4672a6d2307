"""A party's own certificate and its roster, which follow their files without a restart."""

from functools import lru_cache
from pathlib import Path

from cryptography import x509

from fedxai_core.errors import FedxaiError, require
from fedxai_security.identity.roster import Credentials, Role, Roster
from fedxai_services.config import PartyConfig, RosterFile, convert, parse_yaml
from fedxai_services.logs import log

REFRESH_SECONDS = 2.0


@lru_cache(maxsize=8)
def _roster_file(path: Path, content: bytes) -> RosterFile:
    """It is read every few seconds, and a long one takes milliseconds to parse."""
    return convert(parse_yaml(content, path), RosterFile, path)


def load_roster(path: Path) -> Roster:
    file = _roster_file(path, path.read_bytes())
    members: dict[tuple[Role, str], list[x509.Certificate]] = {}
    parsed: dict[str, list[x509.Certificate]] = {}
    for member in file.members:
        require((member.role, member.name) not in members, f"{path} lists {member.name!r} twice")
        if member.ca not in parsed:
            inline = "-----BEGIN" in member.ca
            pem = member.ca.encode() if inline else (path.parent / member.ca).read_bytes()
            try:
                parsed[member.ca] = x509.load_pem_x509_certificates(pem)
            except ValueError:
                raise FedxaiError(f"{path}: the `ca` of {member.name!r} is not PEM") from None
        members[member.role, member.name] = parsed[member.ca]
    return Roster(file.federation, members)


class Trust:
    """`credentials` and `roster` stay the same objects for as long as their files are the same."""

    def __init__(self, config: PartyConfig, *roles: Role) -> None:
        self._config, self._problems = config, set[str]()
        self.credentials, self.roster = self._load_credentials(), load_roster(config.roster)
        self._last_read = self.roster
        identity = self.credentials.identity
        require(
            identity.role in roles,
            f"{config.certificate} is for {identity}; this needs the role {' or '.join(roles)}",
        )
        require(
            identity.federation == self.roster.federation,
            f"{config.certificate} is for {identity}, "
            f"but the roster is of the federation {self.roster.federation!r}",
        )

    def _load_credentials(self) -> Credentials:
        return Credentials(self._config.certificate.read_bytes(), self._config.key.read_bytes())

    def _refresh_credentials(self) -> None:
        if self._config.certificate.read_bytes() != self.credentials.chain_pem:
            credentials = self._load_credentials()
            require(credentials.identity == self.credentials.identity, "it is for another name")
            self.credentials = credentials
            log.info("certificate reloaded", expires=credentials.expires)

    def _refresh_roster(self) -> None:
        before, self._last_read = self._last_read, load_roster(self._config.roster)
        roster = self._last_read
        # Half of a roster can be a valid one, with fewer clients, so it must read the same twice.
        if roster != self.roster and roster == before:
            require(roster.federation == self.roster.federation, "it is of another federation")
            self.roster = roster
            log.info("roster reloaded", clients=roster.clients)

    def refresh(self) -> None:
        """A file that cannot be used, perhaps being half written, leaves the last one in force."""
        problems = set()
        steps = {"certificate": self._refresh_credentials, "roster": self._refresh_roster}
        for what, step in steps.items():
            try:
                step()
            except (ValueError, OSError) as error:
                problems.add(f"the new {what} is not used: {error}")
        for problem in problems - self._problems:
            log.error(problem)
        self._problems = problems
