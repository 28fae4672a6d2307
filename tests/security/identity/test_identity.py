import base64
import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from msgspec.structs import replace

from fedxai_core.errors import FedxaiError
from fedxai_security.identity import pki
from fedxai_security.identity.roster import (
    Credentials,
    Identity,
    IdentityError,
    Roster,
    check_signature,
)
from tests.security.harness import credentials

CA, OTHER_CA = pki.new_ca(), pki.new_ca()
YEAR = timedelta(days=365)


def roster(ca=CA):
    own, other = (x509.load_pem_x509_certificates(pair.public) for pair in (ca, OTHER_CA))
    return Roster("test", {("client", "a"): own, ("client", "b"): other, ("operator", "o"): own})


def test_a_member_is_vouched_for_until_its_certificate_expires():
    own = credentials(CA, "a")
    vouched = roster().identify(own.certificate, ["client"], time.time())
    assert vouched == (Identity("test", "client", "a"), own.expires)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (credentials(CA, "b"), "not from its CA"),
        (credentials(CA, "c"), "not on the roster"),
        (credentials(CA, "o"), "not on the roster"),
        (credentials(CA, "o", "operator"), "has the role operator"),
        (credentials(CA, "a", federation="else"), "not of the federation"),
        (credentials(CA, "a", now=datetime.now(UTC) - YEAR), "expired"),
        (credentials(CA, "a", now=datetime.now(UTC) + YEAR), "not valid until"),
    ],
)
def test_others_are_refused_by_name(own, message):
    with pytest.raises(IdentityError, match=message):
        roster().identify(own.certificate, ["client"], time.time())


def test_an_expired_ca_vouches_for_nobody():
    old = pki.new_ca(30, datetime.now(UTC) - YEAR)
    with pytest.raises(IdentityError, match="the CA of 'a' expired"):
        roster(old).identify(credentials(old, "a").certificate, ["client"], time.time())


def test_a_signature_holds_for_one_body_one_purpose_and_one_certificate():
    signed = credentials(CA, "a").sign("key", b"body")
    check_signature(signed, "key")
    other = credentials(CA, "a").sign("key", b"body").certificate
    for wrong, purpose in [
        (signed, "ledger"),
        (replace(signed, body=b"else"), "key"),
        (replace(signed, certificate=other), "key"),
    ]:
        with pytest.raises(IdentityError, match="forged"):
            check_signature(wrong, purpose)


def test_a_request_is_signed_only_for_the_name_that_the_signer_states():
    request = pki.new_request(Identity("test", "operator", "a"))
    with pytest.raises(FedxaiError, match="the request is for spiffe://test/operator/a"):
        pki.sign_request(CA, request.public, Identity("test", "client", "a"))


def test_only_an_aggregator_gets_host_names():
    with pytest.raises(FedxaiError, match="no other may have any"):
        pki.issue(CA, Identity("test", "client", "a"), ["aggregator.example"])


@pytest.mark.parametrize("name", ["", "A", "a/b", "a b", "-a", "a\n", "a" * 64])
def test_names_are_plain(name):
    with pytest.raises(FedxaiError, match="lower-case"):
        pki.issue(CA, Identity("test", "client", name))


def test_a_key_must_belong_to_its_certificate():
    one, two = (pki.issue(CA, Identity("test", "client", "a")) for _ in range(2))
    assert "PRIVATE" not in repr(one)
    with pytest.raises(IdentityError, match="does not belong"):
        Credentials(one.public, two.key)


def pem_of(key):
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def test_a_request_must_prove_that_it_holds_its_key():
    identity = Identity("test", "client", "a")
    der = x509.load_pem_x509_csr(pki.new_request(identity).public).public_bytes(Encoding.DER)
    body = base64.encodebytes(der[:-1] + bytes([der[-1] ^ 1]))
    forged = b"-----BEGIN CERTIFICATE REQUEST-----\n%b-----END CERTIFICATE REQUEST-----\n" % body
    with pytest.raises(FedxaiError, match="signature is forged"):
        pki.sign_request(CA, forged, identity)


def test_a_weaker_curve_is_neither_certified_nor_used():
    identity, key = Identity("test", "client", "a"), ec.generate_private_key(ec.SECP224R1())
    name = x509.SubjectAlternativeName([x509.UniformResourceIdentifier(str(identity))])
    builder = x509.CertificateSigningRequestBuilder(x509.Name([])).add_extension(name, False)
    request = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    with pytest.raises(FedxaiError, match="must be ECDSA P-256"):
        pki.sign_request(CA, request, identity)
    with pytest.raises(IdentityError, match="must be ECDSA P-256"):
        Credentials(pki.issue(CA, identity).public, pem_of(key))


@pytest.mark.parametrize(
    ("key", "days", "message"),
    [
        (OTHER_CA.key, 1, "does not belong to the CA"),
        (pem_of(ed25519.Ed25519PrivateKey.generate()), 1, "must be ECDSA"),
        (b"no key", 1, "unencrypted PEM"),
        (CA.key, 0, "more than 0"),
        (CA.key, 1e9, "at most 36,500 days"),
    ],
    ids=["another key", "another kind", "no key", "no days", "for ever"],
)
def test_a_ca_signs_only_with_its_own_key_and_for_a_limited_time(key, days, message):
    with pytest.raises(FedxaiError, match=message):
        pki.issue(CA._replace(key=key), Identity("test", "client", "a"), days=days)
