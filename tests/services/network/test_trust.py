"""Which certificate and roster a party starts with, and which new ones it takes up."""

import shutil

import pytest

from fedxai_core.errors import FedxaiError
from fedxai_services.config import ClientConfig, load
from fedxai_services.network.trust import Trust
from tests.security.harness import some_rows
from tests.services.federations import federation_of


@pytest.fixture
def federation(tmp_path):
    return federation_of(tmp_path, [some_rows(20)] * 3)


def trust_of(federation, role="client"):
    return Trust(load(federation.config("c0"), ClientConfig), role)


def edit_roster(federation, old, new):
    path = federation.folder / "roster.yaml"
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name: c1", "name: c2", "lists 'c2' twice"),
        ("federation: local", "federation: else", "the roster is of the federation 'else'"),
        ("ca.crt", "c0.yaml", "is not PEM"),
    ],
)
def test_a_bad_roster_stops_the_start(federation, old, new, message):
    edit_roster(federation, old, new)
    with pytest.raises(FedxaiError, match=message):
        trust_of(federation)


def test_a_certificate_of_another_role_stops_the_start(federation):
    with pytest.raises(FedxaiError, match="needs the role aggregator"):
        trust_of(federation, "aggregator")


def test_half_a_roster_is_not_adopted(federation):
    trust = trust_of(federation)
    del federation.roles["c2"]
    federation.write_roster()
    trust.refresh()
    assert len(trust.roster.clients) == 3
    trust.refresh()
    assert len(trust.roster.clients) == 2


def test_a_roster_of_another_federation_is_not_adopted(federation):
    trust = trust_of(federation)
    edit_roster(federation, "federation: local", "federation: else")
    trust.refresh()
    trust.refresh()
    assert trust.roster.federation == "local"


def test_a_certificate_for_another_name_is_not_adopted(federation):
    trust = trust_of(federation)
    for suffix in ("crt", "key"):
        shutil.copy(federation.folder / f"c1.{suffix}", federation.folder / f"c0.{suffix}")
    trust.refresh()
    assert trust.credentials.identity.name == "c0"
