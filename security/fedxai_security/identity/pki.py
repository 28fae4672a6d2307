"""Makes CAs, keys, requests and certificates. Everything goes in and out as PEM."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedxai_core.errors import FedxaiError, require
from fedxai_security.identity.roster import Identity, check_name, identity_of

CA_DAYS = 3650
CERTIFICATE_DAYS = 90
_CLOCK_SKEW = timedelta(minutes=10)
# SPIFFE's X509-SVID asks for both. It is the role in the name that says who may serve.
_PURPOSES = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH


class Pair(NamedTuple):
    """A certificate, or a request for one, and its private key."""

    public: bytes
    key: bytes

    def __repr__(self) -> str:
        return "Pair(...)"


def _pair(
    public: x509.Certificate | x509.CertificateSigningRequest, key: ec.EllipticCurvePrivateKey
) -> Pair:
    secret = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    return Pair(public.public_bytes(forms.Encoding.PEM), secret)


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _builder(
    name: str, key: ec.EllipticCurvePublicKey, days: float, now: datetime | None, *, ca: bool
) -> x509.CertificateBuilder:
    require(0 < days <= 36_500, "a certificate must last more than 0 and at most 36,500 days")
    now = now or datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=ca,
        crl_sign=ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(name))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca, 0 if ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        require(host.isascii(), f"write the host name {host!r} in its xn-- form")
        return x509.DNSName(host)


def _names(identity: Identity, hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    check_name(identity.federation, "the federation's name")
    check_name(identity.name, f"the {identity.role}'s name")
    require(
        bool(hosts) == (identity.role == "aggregator"),
        "an aggregator's certificate needs the hosts that clients dial, and no other may have any",
    )
    uri = x509.UniformResourceIdentifier(str(identity))
    return x509.SubjectAlternativeName([uri, *map(_host, hosts)])


def new_ca(days: float = CA_DAYS, now: datetime | None = None) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    # TLS looks CAs up by subject, so two in one bundle must not share theirs.
    name = f"fedxai CA {x509.SubjectKeyIdentifier.from_public_key(key.public_key()).digest.hex()}"
    builder = _builder(name, key.public_key(), days, now, ca=True).issuer_name(_subject(name))
    return _pair(builder.sign(key, hashes.SHA256()), key)


def new_request(identity: Identity, hosts: Sequence[str] = ()) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    builder = x509.CertificateSigningRequestBuilder().add_extension(_names(identity, hosts), False)
    return _pair(builder.subject_name(_subject(identity.name)).sign(key, hashes.SHA256()), key)


def sign_request(
    ca: Pair,
    request_pem: bytes,
    identity: Identity,
    hosts: Sequence[str] = (),
    days: float = CERTIFICATE_DAYS,
    now: datetime | None = None,
) -> bytes:
    """The signer states the names. Only the key is taken from the request."""
    try:
        request = x509.load_pem_x509_csr(request_pem)
        issuer = x509.load_pem_x509_certificate(ca.public)
        ca_key = forms.load_pem_private_key(ca.key, None)
    except (ValueError, TypeError):
        raise FedxaiError("the request, the CA and its key must be unencrypted PEM") from None
    key, claimed = request.public_key(), identity_of(request)
    require(request.is_signature_valid, "the request's signature is forged or damaged")
    require(claimed == identity, f"the request is for {claimed}, not {identity}")
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name != "secp256r1":
        raise FedxaiError("the request's key must be ECDSA P-256")
    if not isinstance(ca_key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
        raise FedxaiError("the CA's key must be ECDSA or RSA")
    require(ca_key.public_key() == issuer.public_key(), "the CA's key does not belong to the CA")
    try:
        # RFC 5280, 4.2.1.2: it must equal the CA's own, which tools derive in different ways.
        own = issuer.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
    except x509.ExtensionNotFound:
        own = x509.SubjectKeyIdentifier.from_public_key(ca_key.public_key())
    authority = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)
    certificate = (
        _builder(identity.name, key, days, now, ca=False)
        .issuer_name(issuer.subject)
        .add_extension(_names(identity, hosts), critical=False)
        .add_extension(x509.ExtendedKeyUsage(_PURPOSES), critical=False)
        .add_extension(authority, critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    return certificate.public_bytes(forms.Encoding.PEM)


def issue(
    ca: Pair,
    identity: Identity,
    hosts: Sequence[str] = (),
    days: float = CERTIFICATE_DAYS,
    now: datetime | None = None,
) -> Pair:
    """A new key and its certificate in one step."""
    request = new_request(identity, hosts)
    return Pair(sign_request(ca, request.public, identity, hosts, days, now), request.key)
