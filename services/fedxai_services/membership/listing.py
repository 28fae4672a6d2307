"""The files that parties exchange: a request to join, which lists one member, and the roster.

Both come from another party, so nothing in them is believed: a CA is never a path, and only
what has been parsed and written out again reaches a party's own files.
"""

from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from fedxai_core.codec import Value, from_json, to_json
from fedxai_core.errors import FedxaiError, require
from fedxai_security.identity.roster import ROLES, Roster, check_name
from fedxai_services.config import Member

_MOST_BYTES = 2**20
_EXTENSIONS = {x509.BasicConstraints.oid, x509.KeyUsage.oid, x509.SubjectKeyIdentifier.oid}


class Listing(Value, frozen=True):
    version: Literal[1]
    federation: str
    members: tuple[Member, ...]


def members_of(roster: Roster) -> tuple[Member, ...]:
    """By role and name, each with its CAs as PEM."""
    return tuple(
        Member(name, "".join(ca.public_bytes(Encoding.PEM).decode() for ca in cas), role)
        for (role, name), cas in sorted(
            roster.members.items(), key=lambda item: (ROLES.index(item[0][0]), item[0][1])
        )
    )


def encode(roster: Roster) -> bytes:
    return to_json(Listing(1, roster.federation, members_of(roster)))


def _authority(member: Member) -> x509.Certificate:
    """All CAs share the aggregator's TLS bundle, in which they are looked up by subject. A subject
    that follows from the key, as `pki.new_ca` makes it, cannot shadow another member's."""
    try:
        (ca,) = x509.load_pem_x509_certificates(member.ca.encode())
        ca.verify_directly_issued_by(ca)
        key = ca.public_key()
        if (
            isinstance(key, ec.EllipticCurvePublicKey)
            and key.curve.name == "secp256r1"
            and ca.subject.rfc4514_string()
            == f"CN=fedxai CA {x509.SubjectKeyIdentifier.from_public_key(key).digest.hex()}"
            and {extension.oid for extension in ca.extensions} == _EXTENSIONS
            and ca.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
        ):
            return ca
    except (
        ValueError,
        TypeError,
        InvalidSignature,
        UnsupportedAlgorithm,
        x509.InvalidVersion,
        x509.DuplicateExtension,
        x509.UnsupportedGeneralNameType,
    ):
        pass
    raise FedxaiError(f"the CA of {member.name} is damaged, or was not made by fedxai")


def check_own_cas(roster: Roster) -> None:
    """Whoever held a CA of two clients, or of a client and the aggregator, would count twice
    among the colluders."""
    holders: dict[x509.Name, str] = {}
    for (role, name), cas in roster.members.items():
        if role in ("client", "aggregator"):
            for subject in {ca.subject for ca in cas}:
                require(
                    subject not in holders,
                    f"{holders.get(subject)} and {name} have the same CA, and each needs its own",
                )
                holders[subject] = name


def read(path: Path) -> Roster:
    """A request or a roster, as `encode` writes them."""
    with path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    require(len(content) <= _MOST_BYTES, f"{path} is too large to be a request or a roster")
    try:
        listing = from_json(content, Listing, "it")
        for member in listing.members:
            check_name(member.name, f"the {member.role}'s name")
        members = {(m.role, m.name): [_authority(m)] for m in listing.members}
        require(len(members) == len(listing.members), "it lists a member twice")
        roster = Roster(listing.federation, members)
        check_own_cas(roster)
    except FedxaiError as error:
        raise FedxaiError(f"{path} is no usable request or roster: {str(error)[:300]}") from None
    return roster
