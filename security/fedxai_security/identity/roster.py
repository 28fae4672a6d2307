"""Who is who: names in certificates, the roster that pins their CAs, and signatures."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple, cast, get_args

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedxai_core import limits
from fedxai_core.codec import Value
from fedxai_core.errors import FedxaiError, require

Role = Literal["aggregator", "client", "operator", "auditor"]
ROLES: tuple[Role, ...] = get_args(Role)
Purpose = Literal["key", "capsule", "welcome", "ledger", "log", "head"]

_NAME = "[a-z0-9](?:[a-z0-9.-]{0,61}[a-z0-9])?"
_URI = re.compile(f"spiffe://({_NAME})/({'|'.join(ROLES)})/({_NAME})")
_ECDSA = ec.ECDSA(hashes.SHA256())


class IdentityError(FedxaiError):
    """A certificate or a signature is not what it claims to be."""


def check_name(name: str, what: str) -> None:
    require(
        re.fullmatch(_NAME, name),
        f"{what} {name[:80]!r} must be 1 to 63 lower-case letters, digits, dots and dashes",
    )


class Identity(NamedTuple):
    federation: str
    role: Role
    name: str

    def __str__(self) -> str:
        return f"spiffe://{self.federation}/{self.role}/{self.name}"


@lru_cache(maxsize=4 * limits.CLIENTS)
def identity_of(certificate: x509.Certificate | x509.CertificateSigningRequest) -> Identity:
    """The name that a certificate claims. Only `Roster.identify` says whether to believe it."""
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        (uri,) = names.value.get_values_for_type(x509.UniformResourceIdentifier)
    except (ValueError, x509.ExtensionNotFound, x509.DuplicateExtension):
        uri = ""
    match = _URI.fullmatch(uri)
    if match is None:
        raise IdentityError("the certificate needs one URI name, spiffe://FEDERATION/ROLE/NAME")
    return Identity(match[1], cast(Role, match[2]), match[3])


@lru_cache(maxsize=4 * limits.CLIENTS)
def load_certificate(der: bytes) -> x509.Certificate:
    try:
        return x509.load_der_x509_certificate(der)
    except (ValueError, x509.InvalidVersion):
        raise IdentityError("the certificate cannot be read") from None


class Signed(Value, frozen=True):
    """It carries its certificate, so that it can be checked after that has been renewed."""

    body: bytes
    signature: bytes
    certificate: bytes


def _message(purpose: Purpose, body: bytes) -> bytes:
    """The label keeps a signature made for one purpose from serving another, TLS included."""
    return b"fedxai/1/" + purpose.encode() + b"\0" + body


@lru_cache(maxsize=4 * limits.CLIENTS)
def _public_key(der: bytes) -> object:
    return load_certificate(der).public_key()


def check_signature(signed: Signed, purpose: Purpose) -> x509.Certificate:
    """Returns the certificate whose key signed. Who vouches for it is a matter for the roster."""
    certificate = load_certificate(signed.certificate)
    try:
        key = _public_key(signed.certificate)
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise InvalidSignature
        key.verify(signed.signature, _message(purpose, signed.body), _ECDSA)
    except (InvalidSignature, UnsupportedAlgorithm, ValueError):
        raise IdentityError(f"a {purpose} signature is forged or damaged") from None
    return certificate


class Credentials:
    """A certificate, any intermediates after it, and its private key."""

    def __init__(self, chain_pem: bytes, key_pem: bytes) -> None:
        try:
            self.certificate = x509.load_pem_x509_certificate(chain_pem)
            key = serialization.load_pem_private_key(key_pem, None)
        except (ValueError, TypeError):
            raise IdentityError("the certificate and its key must be unencrypted PEM") from None
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name != "secp256r1":
            raise IdentityError("the key must be ECDSA P-256")
        if key.public_key() != self.certificate.public_key():
            raise IdentityError("the key does not belong to the certificate")
        self.chain_pem, self.key_pem, self._key = chain_pem, key_pem, key
        self.identity = identity_of(self.certificate)
        self.expires = self.certificate.not_valid_after_utc.timestamp()
        self._der = self.certificate.public_bytes(serialization.Encoding.DER)

    def check_dates(self, now: float) -> None:
        """Raises unless the certificate is valid `now`."""
        _check_dates(self.certificate, f"the certificate of {self.identity.name!r}", now)

    def sign(self, purpose: Purpose, body: bytes) -> Signed:
        return Signed(body, self._key.sign(_message(purpose, body), _ECDSA), self._der)


class Vouched(NamedTuple):
    """An identity that the roster accepts, and the time at which that ends."""

    identity: Identity
    until: float


def _check_dates(certificate: x509.Certificate, what: str, now: float) -> float:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if now < start.timestamp():
        raise IdentityError(f"{what} is not valid until {start:%F %T} UTC: check the clocks")
    if now > end.timestamp():
        raise IdentityError(f"{what} expired at {end:%F %T} UTC: renew it, or check the clocks")
    return end.timestamp()


@lru_cache(maxsize=4 * limits.CLIENTS)
def _issued(certificate: x509.Certificate, ca: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(ca)
    except (InvalidSignature, UnsupportedAlgorithm, ValueError, TypeError):
        return False
    return True


@dataclass(frozen=True)
class Roster:
    """Every member, with the CAs that may vouch for that name (two while one is replaced)."""

    federation: str
    members: Mapping[tuple[Role, str], Sequence[x509.Certificate]]
    clients: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        check_name(self.federation, "the federation's name")
        for role, name in self.members:
            check_name(name, f"the {role}'s name")
        clients = sorted(name for role, name in self.members if role == "client")
        limits.check(len(clients), limits.CLIENTS, "clients")
        object.__setattr__(self, "clients", tuple(clients))

    def ca_bundle(self, *roles: Role) -> bytes:
        """The CAs of these roles as PEM, for the TLS handshake."""
        cas = {ca for (role, _), own in self.members.items() if role in roles for ca in own}
        return b"".join(sorted(ca.public_bytes(serialization.Encoding.PEM) for ca in cas))

    def issuer(self, certificate: x509.Certificate, roles: Sequence[Role]) -> x509.Certificate:
        """The CA that vouches for the certificate's name in one of `roles`, whatever the date."""
        identity = federation, role, name = identity_of(certificate)
        if federation != self.federation:
            raise IdentityError(f"{identity} is not of the federation {self.federation!r}")
        if role not in roles:
            raise IdentityError(f"{identity} has the role {role}; this needs {' or '.join(roles)}")
        if (role, name) not in self.members:
            raise IdentityError(f"the {role} {name!r} is not on the roster")
        issuers = [ca for ca in self.members[role, name] if _issued(certificate, ca)]
        if not issuers:
            raise IdentityError(f"the certificate of {name!r} is not from its CA on the roster")
        return max(issuers, key=lambda ca: ca.not_valid_after_utc)

    def identify(self, certificate: x509.Certificate, roles: Sequence[Role], now: float) -> Vouched:
        """Raises unless this name's own CA issued the certificate, and both are valid `now`."""
        issuer, identity = self.issuer(certificate, roles), identity_of(certificate)
        ends = (
            _check_dates(certificate, f"the certificate of {identity.name!r}", now),
            _check_dates(issuer, f"the CA of {identity.name!r}", now),
        )
        return Vouched(identity, min(ends))

    def verify(self, signed: Signed, purpose: Purpose, role: Role, now: float) -> Vouched:
        return self.identify(check_signature(signed, purpose), [role], now)
