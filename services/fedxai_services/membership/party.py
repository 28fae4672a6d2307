"""One party's folder: its CA, keys and settings, and the roster that it has accepted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

import msgspec
from cryptography import x509

from fedxai_core.codec import Value, from_json, to_json
from fedxai_core.errors import require
from fedxai_security.durable.files import write_durably
from fedxai_security.identity import pki
from fedxai_security.identity.fingerprint import fingerprint
from fedxai_security.identity.roster import Identity, Role, Roster, check_name
from fedxai_services.membership import listing
from fedxai_services.membership.settings import ROSTER, as_yaml
from fedxai_services.network.trust import load_roster

_PARTY = "party.json"


class Who(Value, frozen=True, kw_only=True):
    """`hosts` are those at which an aggregator is dialled. With `helm`, a release of the chart
    runs the party, and issues its certificates. It gets any `password_file` of a database."""

    version: Literal[1] = 1
    federation: str
    role: Role
    name: str
    hosts: tuple[str, ...] = ()
    helm: bool = False
    password_file: str = ""

    @property
    def identities(self) -> list[Identity]:
        """All that its CA vouches for. The coordinator is the first operator too."""
        own = Identity(self.federation, self.role, self.name)
        operator = Identity(self.federation, "operator", "operator")
        return [own, operator] if self.role == "aggregator" else [own]

    def entries(self, ca_pem: bytes) -> Roster:
        cas = x509.load_pem_x509_certificates(ca_pem)
        return Roster(self.federation, {(role, name): cas for _, role, name in self.identities})

    def credentials(self, ca: pki.Pair, days: float) -> dict[str, bytes]:
        """New keys and certificates, by file name. A running service reads its key once the
        certificate has changed, so the key comes first."""
        files: dict[str, bytes] = {}
        for identity in self.identities[1:] if self.helm else self.identities:
            pair = pki.issue(ca, identity, self.hosts if identity.role == self.role else (), days)
            files |= {f"{identity.role}.key": pair.key, f"{identity.role}.crt": pair.public}
        return files


@dataclass(frozen=True)
class Party:
    folder: Path
    who: Who

    @classmethod
    def create(cls, folder: Path, who: Who, settings: Mapping[str, bytes]) -> Self:
        """Makes a CA and keys in `folder`, beside the files `settings`. Overwrites nothing."""
        party, ca = cls(folder, who), pki.new_ca()
        check_name(who.federation, "the federation's name")
        check_name(who.name, f"the {who.role}'s name")
        files = {"ca/ca.key": ca.key, "ca/ca.crt": ca.public, **settings}
        files |= who.credentials(ca, pki.CERTIFICATE_DAYS) | {_PARTY: to_json(who)}
        for name in (_PARTY, *files, ROSTER, party.outgoing.name):
            require(
                not (folder / name).exists(),
                f"{folder / name} exists, and is never overwritten: choose another --dir",
            )
        (folder / "ca").mkdir(0o700, parents=True, exist_ok=True)
        party._write(files)
        party._announce()
        return party

    @classmethod
    def open(cls, folder: Path) -> Self:
        path = folder / _PARTY
        require(
            path.exists(),
            f"{folder.absolute()} was not set up by `fedxai init` or `fedxai join`: "
            "name that folder with --dir",
        )
        return cls(folder, from_json(path.read_bytes(), Who, str(path)))

    @property
    def coordinates(self) -> bool:
        return self.who.role == "aggregator"

    @property
    def outgoing(self) -> Path:
        """The one file that this party sends: the coordinator's roster, or a member's request."""
        who = self.who
        name = f"{who.federation}.roster" if self.coordinates else f"{who.name}.request"
        return self.folder / f"{name}.json"

    @property
    def roster(self) -> Roster:
        """The one in force, which is empty until a member has accepted one."""
        path = self.folder / ROSTER
        return load_roster(path) if path.exists() else Roster(self.who.federation, {})

    @property
    def _own(self) -> Roster:
        return self.who.entries((self.folder / "ca/ca.crt").read_bytes())

    def _write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            write_durably(self.folder / name, content, 0o600 if name.endswith(".key") else 0o644)

    def _announce(self) -> None:
        if self.coordinates:
            self.adopt(Roster(self.who.federation, {**self.roster.members, **self._own.members}))
        else:
            self._write({self.outgoing.name: listing.encode(self._own)})

    def adopt(self, roster: Roster) -> None:
        """Puts `roster` in force. The one before is kept, for audits of the jobs that it saw."""
        before = self.roster
        if before.clients and fingerprint(before) != fingerprint(roster):
            (self.folder / "earlier").mkdir(exist_ok=True)
            name = f"earlier/{datetime.now(UTC):%F}-{fingerprint(before)[:11]}.yaml"
            self._write({name: (self.folder / ROSTER).read_bytes()})
        members = msgspec.to_builtins(listing.members_of(roster))
        text = as_yaml(
            {"federation": roster.federation, "members": members}, "See `fedxai roster`."
        )
        files = {self.outgoing.name: listing.encode(roster)} if self.coordinates else {}
        self._write(files | {ROSTER: text})

    def _received(self, path: Path) -> Roster:
        found, ours = listing.read(path), self.who.federation
        require(
            found.federation == ours,
            f"{path} is of the federation {found.federation!r}, and this is {ours!r}",
        )
        return found

    def _editable(self) -> dict[tuple[Role, str], Sequence[x509.Certificate]]:
        require(self.coordinates, "only the coordinator changes the roster, and members accept it")
        return dict(self.roster.members)

    def with_members(self, requests: Sequence[Path], role: Role) -> Roster:
        """The roster with the senders of `requests`, who must all have asked for `role`."""
        members = self._editable()
        for path in requests:
            asking = self._received(path).members
            require(len(asking) == 1, f"{path} is a roster, and not one member's request")
            ((asked, name), cas), *_ = asking.items()
            require(asked != "aggregator", f"{path} asks to be the aggregator")
            require(
                asked == role, f"{path} asks for the role {asked}: grant it with --role {asked}"
            )
            require(
                members.setdefault((role, name), cas) == cas,
                f"the {role} {name} is on the roster with another CA. If {name} confirms that "
                f"{path} is theirs, run `fedxai roster remove` first",
            )
        roster = Roster(self.who.federation, members)
        listing.check_own_cas(roster)
        return roster

    def without_members(self, names: Sequence[str], role: Role) -> Roster:
        members = self._editable()
        for name in names:
            require((role, name) not in self._own.members, f"the {role} {name} is the coordinator")
            require(members.pop((role, name), None), f"the roster has no {role} named {name!r}")
        return Roster(self.who.federation, members)

    def offered(self, path: Path) -> Roster:
        """The roster in a file from the coordinator, if it gives this party's name to this party.

        Every member checks its own entry so. Equal fingerprints then vouch for all the entries.
        """
        require(not self.coordinates, "the coordinator makes the roster, with `fedxai roster add`")
        roster, (_, role, name) = self._received(path), self.who.identities[0]
        aggregators = sum(listed == "aggregator" for listed, _ in roster.members)
        require(aggregators == 1, f"{path} lists {aggregators} aggregators, and a roster has one")
        require(
            (role, name) in roster.members,
            f"{path} does not list the {role} {name}: send {self.outgoing} to the coordinator",
        )
        require(
            roster.members[role, name] == self._own.members[role, name],
            f"{path} lists {name} with a CA that is not yours, so someone else could act in your "
            "name. Tell the other members not to accept it",
        )
        return roster

    def renew(self, days: float, ca_folder: Path | None = None, new_ca: bool = False) -> list[str]:
        """Replaces the keys and certificates, and returns the certificates' file names.

        `ca_folder` holds ca.key, if that has been moved to a safer place. After a `new_ca`, the
        others must accept a roster that has it.
        """
        if new_ca:
            ca = pki.new_ca()
        else:
            key = (ca_folder or self.folder / "ca") / "ca.key"
            require(key.exists(), f"{key} is missing: name the folder of the CA's key with --ca")
            ca = pki.Pair((self.folder / "ca/ca.crt").read_bytes(), key.read_bytes())
        files = self.who.credentials(ca, days)
        if new_ca:
            self._write({"ca/ca.key": ca.key, "ca/ca.crt": ca.public})
            self._announce()
        self._write(files)
        return [name for name in files if name.endswith(".crt")]
