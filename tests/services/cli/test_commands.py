"""`fedxai pki`, `job` and `ledger`, and the files that configure them."""

import json
import shutil
import urllib.error
import urllib.request

import pytest
from typer.testing import CliRunner

from fedxai_core import load_model
from fedxai_core.codec import to_json
from fedxai_core.errors import FedxaiError
from fedxai_security.identity.roster import Credentials, Identity
from fedxai_services.cli.main import app
from fedxai_services.config import ClientConfig, load
from fedxai_services.simulation.local import free_address
from tests.security.harness import SCHEMA, some_rows
from tests.services.federations import eventually, federation_of

CLIENT = """
certificate: c.crt
key: c.key
roster: roster.yaml
aggregator: localhost:8443
data: {file: rows.csv}
state: state
anchor: {file: anchor/head}
"""


def fedxai(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_from_request_to_certificate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fedxai("pki", "ca")
    fedxai("pki", "request", "north", "--federation", "demo")
    with pytest.raises(FedxaiError, match="the request is for"):
        fedxai("pki", "sign", "north", "--federation", "demo", "--role", "operator")
    fedxai("pki", "sign", "north", "--federation", "demo")
    own = Credentials((tmp_path / "north.crt").read_bytes(), (tmp_path / "north.key").read_bytes())
    assert own.identity == Identity("demo", "client", "north")
    assert "spiffe://demo/client/north" in fedxai("pki", "show", "north.crt")
    assert (tmp_path / "north.key").stat().st_mode & 0o077 == 0
    with pytest.raises(FedxaiError, match="never overwritten"):
        fedxai("pki", "ca")


def test_a_client_is_safe_by_default_and_finds_its_files(tmp_path):
    (tmp_path / "c.yaml").write_text(CLIENT + "policy: {delta: 1e-7}")
    config = load(tmp_path / "c.yaml", ClientConfig)
    assert config.data.file == tmp_path / "rows.csv"
    assert (config.policy.allow_exact, config.policy.epsilon, config.policy.delta) == (
        False,
        10,
        1e-7,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLIENT + "policy: {allowExat: true}", "unknown field `allowExat` - at `policy`"),
        (CLIENT + "policy: {epsilon: lots}", "at `policy.epsilon`"),
        (CLIENT + "policy: {personColumn: id}", "the catalogue has replaced `policy.person"),
        (CLIENT.replace("state: state\n", ""), "missing required field `state`"),
        (CLIENT.replace("key: c.key", "key: [1]"), "at `key`"),
        (CLIENT.replace(":8443", ""), "at `aggregator`"),
        (CLIENT.replace("anchor/head", "state/head"), "`anchor.file` must lie outside"),
        (CLIENT + "policy: {", "not valid YAML"),
    ],
)
def test_config_errors_name_the_key(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(FedxaiError, match=message):
        load(tmp_path / "c.yaml", ClientConfig)


def status_of(address, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return direct.open(f"http://{address}{path}", timeout=30).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


def test_an_operators_and_an_owners_day(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "schema.json").write_bytes(to_json(SCHEMA))
    with federation_of(tmp_path, [some_rows(500, seed) for seed in range(3)]) as federation:
        monitor, own = free_address(), federation.config("c0")
        own.write_text(own.read_text().replace("monitor: null", f"monitor: {monitor}"))
        federation.start("c0")
        assert eventually(lambda: status_of(monitor, "/readyz")) == 503
        assert status_of(monitor, "/healthz") == 200
        federation.start("aggregator")
        eventually(lambda: status_of(federation.monitor, "/readyz") == 200)
        federation.start("c1", "c2")
        federation.wait_for_clients()
        eventually(lambda: status_of(monitor, "/readyz") == 200)

        monkeypatch.setenv("FEDXAI_CONFIG", str(federation.config("operator")))
        assert "The job fits" in fedxai("job", "submit", "--schema", "schema.json", "--dry-run")
        assert "The 3 sites agree" in fedxai("job", "columns")
        chosen = "--target=y", "--inputs=a", "--filter=b > 0", "--method=additive", "--rising=a"
        for who in ("--clients=c0,c1,c2", "--min-clients=3"):
            assert "The job fits" in fedxai("job", "submit", *chosen, who, "--dry-run")
        with pytest.raises(FedxaiError, match="need at least 3 clients, and the job names 2"):
            fedxai("job", "submit", *chosen, "--clients=c0,c1", "--dry-run")
        for _ in range(2):
            fedxai("job", "submit", "--schema", "schema.json", "--name", "first", "--wait")
        with pytest.raises(FedxaiError, match="exists with another spec"):
            fedxai("job", "submit", "--name", "first", "--epsilon", "1")
        (job,) = json.loads(fedxai("job", "list", "--json"))
        assert (job["name"], job["phase"], job["epsilon"]) == ("first", "succeeded", 3)
        assert "3 per row" in fedxai("job", "status") and " +- " in fedxai("job", "watch")
        assert "Rule 1" in fedxai("job", "model", "--rules", "--out", "model.json")
        assert load_model("model.json").privacy.epsilon == 3
        budgets = [client["budget"] for client in json.loads(fedxai("job", "clients", "--json"))]
        assert [int(budget["defaultJobsLeft"]) for budget in budgets] == [7, 7, 7]
        assert "12% of the budget used, 7 default jobs left" in fedxai(
            "ledger", "show", "--config", own
        )
        events = [json.loads(line)["event"] for line in federation.log("c0").splitlines()]
        assert "job accepted" in events

        federation.kill("c0")
        shutil.rmtree(tmp_path / "state/c0")
        with pytest.raises(FedxaiError, match="ledger has gone"):
            fedxai("client", "--config", own)
        assert "8 default jobs left" in fedxai("ledger", "start-anew", "--config", own)
