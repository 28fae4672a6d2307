import json
import socket
import threading
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from typer.testing import CliRunner

from fedxai_core.codec import to_json
from fedxai_core.schema import Column, Schema
from fedxai_core.spec import JobSpec
from fedxai_core.tables.sample import sample_schema
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Identity
from fedxai_services import doctor
from fedxai_services.cli.main import app
from fedxai_services.simulation.local import FEDERATION, LocalFederation
from fedxai_services.simulation.sites import write_site
from tests.services.federations import aggregator_thread


@pytest.fixture
def federation(tmp_path):
    """The aggregator runs. The client c0 has a roster of its own, to spoil."""
    clients = {f"c{n}": {"data": {"sample": {"site": n}}} for n in range(3)}
    clients["c0"]["roster"] = "own.yaml"
    federation = LocalFederation(tmp_path, clients)
    (tmp_path / "own.yaml").write_bytes((tmp_path / "roster.yaml").read_bytes())
    with aggregator_thread(federation):
        federation.clients = []
        federation.wait_for_clients()
        yield federation


def edit(path, **settings):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | settings))


def edit_roster(federation, **cas):
    """Gives each name that CA, or takes it off for None."""
    path = federation.folder / "own.yaml"
    members = {member["name"]: member for member in yaml.safe_load(path.read_text())["members"]}
    for name, ca in cas.items():
        members[name] = ca and members.get(name, {"name": name}) | {"ca": ca.public.decode()}
    edit(path, members=list(filter(None, members.values())))


def reissue(federation, ca, role="client", name="c0", **dates):
    pair = pki.issue(ca, Identity(FEDERATION, role, name), **dates)
    (federation.folder / "c0.crt").write_bytes(pair.public)
    (federation.folder / "c0.key").write_bytes(pair.key)


def findings(federation, verdict="FAIL", schema=None, party="c0"):
    found = doctor.examine(federation.config(party), schema)
    return {finding.check: finding.message for finding in found if finding.verdict == verdict}


def test_a_healthy_party_passes(federation):
    assert findings(federation) == findings(federation, party="auditor") == {}
    assert {"name", "aggregator", "admission", "version", "data"} <= set(findings(federation, "ok"))


def test_the_command_fails_with_a_finding(federation):
    command = ["doctor", "--config", str(federation.config("c0"))]
    assert CliRunner().invoke(app, command).exit_code == 0
    reissue(federation, federation.ca, "operator")
    result = CliRunner().invoke(app, [*command, "--json"])
    assert result.exit_code == 1
    assert "needs the role client" in json.loads(result.output)[0]["message"]


def test_a_name_that_the_aggregator_does_not_know(federation):
    reissue(federation, federation.ca, name="c9")
    edit_roster(federation, c9=federation.ca)
    assert "'c9' is not on the roster" in findings(federation)["admission"]


def test_a_ca_that_the_aggregator_does_not_know(federation):
    ca = pki.new_ca()
    reissue(federation, ca)
    assert "not from its CA" in findings(federation)["certificate"]
    edit_roster(federation, c0=ca)
    (check, message), *others = findings(federation).items()
    assert check == "admission" and "CA is not on the aggregator's roster" in message and not others


def test_the_wrong_ca_for_the_aggregator(federation):
    edit_roster(federation, aggregator=pki.new_ca())
    assert list(findings(federation)) == ["aggregator"]


def test_expiry(federation):
    reissue(federation, federation.ca, days=3)
    assert "3 days" in findings(federation, "warn")["certificate"]
    reissue(federation, federation.ca, days=3, now=datetime.now(UTC) - timedelta(days=4))
    assert "expired at" in findings(federation)["certificate"]


def test_a_host_that_is_not_in_the_certificate(federation):
    edit(federation.config("c0"), serverName="other.test")
    assert "localhost, 127.0.0.1, and not for other.test" in findings(federation)["aggregator"]


def test_rosters_that_differ(federation):
    edit_roster(federation, c2=None)
    assert "has c2 and this one does not" in findings(federation)["roster"]


def test_another_protocol(federation, monkeypatch):
    monkeypatch.setattr(doctor, "PROTOCOL", 0)
    assert "run the same release" in findings(federation)["version"]


def test_data_and_schema(federation):
    fits = federation.folder / "schema.json"
    fits.write_bytes(to_json(sample_schema()))
    with federation.remote() as remote:
        remote.submit(JobSpec(Schema(sample_schema().target, (Column("height"),))))
    assert "height" in findings(federation)["schema"]
    assert findings(federation, schema=fits) == {}
    edit(federation.config("c0"), data={"file": "absent.csv"})
    assert "data check" in findings(federation)["data"]


@pytest.mark.parametrize(
    ("rows", "check", "message"),
    [
        (None, "data", "cannot read"),
        ("", "data", "it has no rows"),
        ("1,yes\n2,no\n3,1\n", "data", "'y' is a number in 1 of 3 rows"),
        ("12 kg,1\n15 kg,2\n", "data", "'x' is a number in 0 of 2 rows"),
        ("1,\n,2\n", "schema", "knows in 'x'"),
    ],
)
def test_a_site_that_would_add_nothing_fails(federation, rows, check, message):
    folder = federation.folder
    edit(federation.config("c0"), data=write_site(folder, "c0", {"x": [1], "y": [2]}, slots=9))
    (schema := folder / "schema.json").write_bytes(to_json(Schema(Column("y"), (Column("x"),))))
    assert findings(federation, schema=schema) == {}
    file = folder / "c0.csv"
    file.unlink() if rows is None else file.write_text(f"x,y\n{rows}")
    assert message in findings(federation, schema=schema)[check]


def test_a_closed_port_and_one_without_tls(federation):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        edit(federation.config("c0"), aggregator=f"127.0.0.1:{listener.getsockname()[1]}")
        assert "no connection" in findings(federation)["reachability"]

        def answer():
            with listener.accept()[0] as connection:
                connection.recv(2**16)
                connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        listener.listen()
        for _ in range(3):
            threading.Thread(target=answer, daemon=True).start()
        assert "does not speak TLS" in findings(federation)["reachability"]
