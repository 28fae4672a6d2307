"""`fedxai roster`: what a member accepts from a coordinator, and a coordinator from a member."""

import json
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedxai_core.errors import FedxaiError
from fedxai_security.identity import pki
from fedxai_security.identity.fingerprint import fingerprint
from fedxai_security.identity.roster import Roster
from fedxai_services.membership import listing
from tests.services.membership.parties import (
    NAMES,
    accept,
    add,
    fedxai,
    fingerprint_in,
    found,
    init,
    join,
)

SENT = Path("hub/study.roster.json")


def new_ca():
    return pki.new_ca().public.decode()


def namesake_of(pem):
    """A CA with the subject of another, and a key of its own."""
    real, key = (
        x509.load_pem_x509_certificate(pem.encode()),
        ec.generate_private_key(ec.SECP256R1()),
    )
    dates = real.not_valid_before_utc, real.not_valid_after_utc
    builder = x509.CertificateBuilder(
        real.issuer, real.subject, key.public_key(), 1, *dates, list(real.extensions)
    )
    return builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()


def altered(path, change):
    document = json.loads(Path(path).read_text())
    change(document, {member["name"]: member for member in document["members"]})
    Path("altered.json").write_text(json.dumps(document))
    return "altered.json"


def test_everyone_sees_one_fingerprint_whatever_the_layout():
    agreed = found()
    for folder in ("hub", *NAMES):
        assert fingerprint_in(fedxai("roster", "show", "--dir", folder)) == agreed
    mailed = Path(altered(SENT, lambda document, _: document["members"].reverse()))
    mailed.write_bytes(mailed.read_bytes().replace(b", ", b",\r\n"))
    assert "Accepted" in accept("north", agreed.upper().replace("-", " "), mailed)


def test_the_fingerprint_covers_names_roles_and_cas():
    a, b = (x509.load_pem_x509_certificates(new_ca().encode()) for _ in range(2))
    rosters = [
        Roster("study", {("client", "x"): a, ("client", "y"): b}),
        Roster("other", {("client", "x"): a, ("client", "y"): b}),
        Roster("study", {("client", "x"): b, ("client", "y"): a}),
        Roster("study", {("client", "x"): a, ("client", "z"): b}),
        Roster("study", {("client", "x"): a, ("auditor", "y"): b}),
        Roster("study", {("client", "x"): a, ("client", "y"): [*a, *b]}),
        Roster("study", {("client", "x"): a}),
    ]
    assert len(set(map(fingerprint, rosters))) == len(rosters)
    known = "vsfsr-c6egb-qcy7z-mvtyt-hf3d5-uahfz-ecf4r-q5ktw"
    assert fingerprint(Roster("study", {("client", "x"): []})) == known


def test_a_roster_is_in_force_only_once_it_is_confirmed():
    init()
    agreed = add(*map(join, NAMES))
    for wrong in ("", agreed[:-1], agreed[:5]):
        with pytest.raises(FedxaiError, match="another fingerprint"):
            accept("north", wrong)
    with pytest.raises(FedxaiError, match="not accepted"):
        fedxai("roster", "accept", SENT, "--dir", "north", answer="\n")
    assert not Path("north/roster.yaml").exists()
    assert "fedxai client" in fedxai("roster", "accept", SENT, "--dir", "north", answer="y\n")


def test_a_coordinator_that_stands_in_for_a_member_is_found_out():
    agreed = found()
    forged = altered(SENT, lambda _, members: members["south"].update(ca=new_ca()))
    with pytest.raises(FedxaiError, match="another fingerprint"):
        accept("north", agreed, forged)
    # Showing everyone the same forgery gives equal fingerprints, but then south notices.
    same = fingerprint(listing.read(Path(forged)))
    with pytest.raises(FedxaiError, match="a CA that is not yours"):
        accept("south", same, forged)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, m: d.update(federation="other"), "of the federation 'other'"),
        (lambda d, m: d.update(version=2), "version"),
        (lambda d, m: d["members"].remove(m["north"]), "does not list the client north"),
        (lambda d, m: d["members"].remove(m["aggregator"]), "0 aggregators"),
        (lambda d, m: m["west"].update(role="aggregator"), "2 aggregators"),
        (lambda d, m: d["members"].append(m["west"] | {"ca": new_ca()}), "twice"),
        (lambda d, m: m["west"].update(ca=m["south"]["ca"]), "the same CA"),
        (lambda d, m: m["west"].update(ca=m["aggregator"]["ca"]), "the same CA"),
        (lambda d, m: m["west"].update(ca="../west/ca/ca.crt"), "damaged"),
        (lambda d, m: m["west"].update(ca=m["west"]["ca"] + new_ca()), "damaged"),
        (lambda d, m: m["operator"].update(ca=namesake_of(m["south"]["ca"])), "not made by"),
        (lambda d, m: m["west"].update(ca=Path("west/client.crt").read_text()), "not made by"),
        (lambda d, m: m["west"].update(name="west\x1b[2K"), "lower-case"),
        (lambda d, m: d.update(more="x" * 2**20), "too large"),
    ],
)
def test_a_member_refuses_a_bad_roster_and_keeps_its_own(change, message):
    found()
    before = Path("north/roster.yaml").read_bytes()
    with pytest.raises(FedxaiError, match=message):
        fedxai("roster", "accept", altered(SENT, change), "--dir", "north", answer="y\n")
    assert Path("north/roster.yaml").read_bytes() == before


def test_a_request_gets_no_more_than_the_coordinator_grants():
    agreed = found()
    auditor = join("review", "--role", "auditor")
    refused = {
        auditor: "grant it with --role auditor",
        join("east", federation="other"): "of the federation 'other'",
        join("north", folder="impostor"): "on the roster with another CA",
        SENT: "not one member's request",
        altered(auditor, lambda _, m: m["review"].update(role="aggregator")): "the aggregator",
    }
    good = join("fine")
    for request, message in refused.items():
        with pytest.raises(FedxaiError, match=message):
            add(good, request)
    with pytest.raises(FedxaiError, match="the same CA"):
        add(altered("west/west.request.json", lambda _, m: m["west"].update(name="twin")))
    with pytest.raises(FedxaiError, match="only the coordinator"):
        fedxai("roster", "add", good, "--dir", "north")
    with pytest.raises(FedxaiError, match="is the coordinator"):
        fedxai("roster", "remove", "operator", "--role", "operator", "--dir", "hub")
    assert add("north/north.request.json") == agreed
    assert "job list" in accept("review", add(auditor, "--role", "auditor"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_damaged_request_is_an_error_or_the_same_request(data):
    if not (path := Path("north/north.request.json")).exists():
        join("north")
    content = bytearray(path.read_bytes())
    place = int(data.draw(st.floats(0, 0.999)) * len(content))
    content[place] = data.draw(st.sampled_from(b'Aa0+/= \\"\xff'))
    Path("damaged.json").write_bytes(content)
    try:
        (ca,) = listing.read(Path("damaged.json")).members.values()
    except FedxaiError as error:
        assert "damaged.json is no usable request" in str(error)
    else:
        (real,) = listing.read(path).members.values()
        assert ca[0].tbs_certificate_bytes == real[0].tbs_certificate_bytes
