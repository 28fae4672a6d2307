"""Who signed what, judged by the auditor's own rosters at the time of signing."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from cryptography import x509

from fedxai_core.codec import unpack
from fedxai_core.errors import require
from fedxai_security.audit.verify.bundle import Head, Seal, date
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

_Dates = tuple[float, float]


def _dates(certificate: x509.Certificate) -> _Dates:
    return certificate.not_valid_before_utc.timestamp(), certificate.not_valid_after_utc.timestamp()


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
        self._known: dict[tuple[bytes, Role], tuple[str, _Dates, _Dates]] = {}
        self._lapses = defaultdict[tuple[str, str], list[float]](list)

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
        self, data: bytes, kind: type[Link[R]], purpose: Purpose, what: str
    ) -> tuple[str, Sealed[R]]:
        """A link, and the name of its signer.

        A link outside its certificate's dates is forged, unless 0.1.0 wrote it, which did not
        look. That, and a link outside the dates of the CA, which a signer is not told, earn a
        warning. The seal or the head that vouches for such a link must be within all dates.
        """
        role: Role = "aggregator" if purpose == "log" else "client"
        with blaming("edited", what):
            signed = unpack(data, Signed, "it")
            certificate = check_signature(signed, purpose)
            link = unpack(signed.body, kind, "it")
        if (signed.certificate, role) not in self._known:
            with blaming("forged", what):
                self._known[signed.certificate, role] = self._vouch(certificate, role)
        name, own, issuer = self._known[signed.certificate, role]
        expect(0 <= link.time < 2**37, "forged", f"{what} has no real date")
        if not own[0] <= link.time <= own[1]:
            expect(
                link.version == 1,
                "forged",
                f"{what} is dated {date(link.time)}, and the certificate of {name!r} is valid "
                f"from {date(own[0])} to {date(own[1])}",
            )
            self._lapses[name, "its certificate (fedxai 0.1.0 did not check them)"].append(
                link.time
            )
        elif not issuer[0] <= link.time <= issuer[1]:
            self._lapses[name, "its CA"].append(link.time)
        return name, Sealed(link, signed, data)

    def _vouch(self, certificate: x509.Certificate, role: Role) -> tuple[str, _Dates, _Dates]:
        try:
            issuer = self.ever.issuer(certificate, [role])
        except IdentityError as error:
            hint = _HINT if "roster" in str(error) else ""
            raise IdentityError(f"{error} {hint}".rstrip()) from None
        return identity_of(certificate).name, _dates(certificate), _dates(issuer)

    @property
    def warnings(self) -> list[str]:
        return [
            f"{name} signed {len(times)} of its entries outside the dates of {whose}, the first "
            f"at {date(min(times))}. Either they had passed, or its clock was wrong."
            for (name, whose), times in self._lapses.items()
        ]
