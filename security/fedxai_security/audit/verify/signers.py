"""Who signed what, judged by the auditor's own rosters at the time of signing."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from cryptography import x509

from fedxai_core.codec import unpack
from fedxai_core.errors import require
from fedxai_security.audit.verify.bundle import Head, Seal
from fedxai_security.audit.verify.faults import blaming, expect
from fedxai_security.identity.chain import Link, Sealed
from fedxai_security.identity.roster import (
    IdentityError,
    Purpose,
    Role,
    Roster,
    Signed,
    check_signature,
    identity_of,
)

R = TypeVar("R")
Dated = TypeVar("Dated", Head, Seal)

_HINT = "(for a member that has left, or a CA that was replaced, give the earlier roster too)"


class Signers:
    """The first roster is today's. The others add former members and replaced CAs.

    A replaced CA may have been stolen, so it cannot speak for a present member's seal or head.
    Those fix, by their hashes, all that the older certificates signed.
    """

    def __init__(self, rosters: Sequence[Roster]) -> None:
        self.today = rosters[0]
        members = defaultdict[tuple[Role, str], list[x509.Certificate]](list)
        for roster in rosters:
            require(roster.federation == self.today.federation, "the rosters' federations differ")
            for member, authorities in roster.members.items():
                members[member] += authorities
        self.ever = Roster(self.today.federation, members)
        self.warnings: list[str] = []
        self._valid: dict[tuple[bytes, Role], tuple[str, float, float]] = {}

    def dated(self, signed: Signed, kind: type[Dated], role: Role, what: str) -> tuple[str, Dated]:
        """A seal or a head, and the name of its signer."""
        with blaming("edited", what):
            certificate = check_signature(signed, "head")
        with blaming("forged", what):
            body = unpack(signed.body, kind, "it")
            name = identity_of(certificate).name
            roster = self.today if (role, name) in self.today.members else self.ever
            roster.identify(certificate, [role], body.time)
        return name, body

    def link(
        self,
        data: bytes,
        kind: type[Link[R]],
        purpose: Purpose,
        what: str,
        releases: Callable[[R], object],
    ) -> tuple[str, Sealed[R]]:
        """A link, and the name of its signer.

        A party whose certificate has run out still notes that a job has failed, so a record that
        `releases` nothing earns only a warning for that.
        """
        role: Role = "aggregator" if purpose == "log" else "client"
        with blaming("edited", what):
            signed = unpack(data, Signed, "it")
            certificate = check_signature(signed, purpose)
            link = unpack(signed.body, kind, "it")
        name, start, end = self._valid.get((signed.certificate, role), ("", 1, 0))
        if not start <= link.time <= end:
            with blaming("forged", what):
                expiry = certificate.not_valid_after_utc.timestamp()
                lapsed = link.time > expiry and not releases(link.record)
                name = self._identify(signed, certificate, role, expiry if lapsed else link.time)
            if lapsed:
                self.warnings.append(f"{name} signed {what} after its certificate had expired.")
        expect(0 <= link.time < 2**37, "forged", f"{what} has no real date")
        return name, Sealed(link, signed, data)

    def _identify(
        self, signed: Signed, certificate: x509.Certificate, role: Role, time: float
    ) -> str:
        try:
            identity, until = self.ever.identify(certificate, [role], time)
        except IdentityError as error:
            hint = _HINT if "roster" in str(error) else ""
            raise IdentityError(f"{error} {hint}".rstrip()) from None
        self._valid[signed.certificate, role] = identity.name, time, until
        return identity.name
