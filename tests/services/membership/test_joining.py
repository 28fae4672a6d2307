"""`fedxai init`, `join` and `renew`."""

import shlex
import subprocess
from base64 import b64decode
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from fedxai_core.errors import FedxaiError
from fedxai_security.identity.fingerprint import fingerprint
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.cli.join import starting
from fedxai_services.client.source import TableSource
from fedxai_services.config import CallerConfig, ClientConfig, convert, load, load_catalogue
from fedxai_services.membership.party import Party
from fedxai_services.network.trust import Trust, load_roster
from tests.services.membership.parties import ADDRESS, NAMES, accept, add, fedxai, found, init, join

CHART = Path(__file__).parents[3] / "charts/fedxai"


def vouched_for(config, kind, roster):
    own = Trust(load(Path(config), kind), "aggregator", "client", "operator", "auditor").credentials
    return load_roster(Path(roster)).issuer(own.certificate, [own.identity.role])


def rendered(tool, folder):
    """With the options of the very command that the party is told to run."""
    (line,) = starting(Party.open(Path(folder)))
    values = shlex.split(line)[5:]
    text = subprocess.check_output([tool("helm"), "template", "fedxai", CHART, *values])
    objects = [each for each in yaml.safe_load_all(text) if each]
    maps = [each.get("data", {}) for each in objects if each["kind"] == "ConfigMap"]
    return objects, [yaml.safe_load(text) for data in maps for text in data.values()]


def secret(objects, name):
    (found,) = [o for o in objects if (o["kind"], o["metadata"]["name"]) == ("Secret", name)]
    assert "helm.sh/hook" in found["metadata"]["annotations"], "a rollback must not reset it"
    return {key: b64decode(text) for key, text in found["data"].items()}


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_each_party_has_its_own_ca_and_no_key_moves():
    found()
    cas = {vouched_for(f"{name}/client.yaml", ClientConfig, "hub/roster.yaml") for name in NAMES}
    cas.add(vouched_for("hub/aggregator.yaml", AggregatorConfig, "west/roster.yaml"))
    assert len(cas) == 4
    assert vouched_for("hub/operator.yaml", CallerConfig, "hub/roster.yaml") in cas
    for path, content in files().items():
        assert (b"PRIVATE KEY" in content) == (path.suffix == ".key")
        assert path.suffix != ".key" or path.stat().st_mode & 0o077 == 0


def test_a_client_is_private_by_default_and_never_offers_its_persons():
    join("north")
    config = load(Path("north/client.yaml"), ClientConfig)
    assert (config.policy.epsilon, config.policy.allow_exact) == (10, False)
    assert not config.anchor.file.is_relative_to(Path("north").absolute())
    offer = load_catalogue(config.data.catalogue).offer
    assert ([c.name for c in offer.columns], offer.unit) == (["age", "on", "stay"], "person")
    assert b"age" not in Path("north/north.request.json").read_bytes().split(b"BEGIN")[0]
    join("south", "--budget", 4, "--allow-exact", "--require-approval")
    policy = load(Path("south/client.yaml"), ClientConfig).policy
    assert (policy.epsilon, policy.allow_exact, policy.require_approval) == (4, True, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("north --data rows.csv", "say what a person is"),
        ("north --data rows.csv --person-column patient_id --each-row-is-a-person", "one of"),
        ("north --each-row-is-a-person", "give --data"),
        ("north --data none.csv --each-row-is-a-person", "no file none.csv"),
        ("north --data rows.csv --person-column who", "who"),
        ("north --data twice.csv --each-row-is-a-person", "'patient_id' repeats"),
        ("North --data rows.csv --each-row-is-a-person", "lower-case"),
        ("../up --data rows.csv --each-row-is-a-person", "lower-case"),
        ("north --data rows.csv --each-row-is-a-person --budget 0", "epsilon must be"),
        ("north --data rows.csv --each-row-is-a-person --aggregator hub", "HOST:PORT"),
        ("north --data rows.csv --each-row-is-a-person --aggregator hub:70000", "1 to 65535"),
        ("north --data rows.csv --each-row-is-a-person --anchor new/state/a", "outside `state`"),
        ("n.h --data rows.csv --each-row-is-a-person --helm", "no dots"),
        ("north --database sqlite:// --each-row-is-a-person", "needs --query"),
        ("north --database sqlite:// --query q --each-row-is-a-person", "from-one-person"),
        ("review --role auditor --data rows.csv", "has no data"),
    ],
)
def test_a_bad_request_names_its_cause_and_writes_nothing(words, message):
    header, *rows = Path("rows.csv").read_text().splitlines(keepends=True)
    Path("twice.csv").write_text("".join([header, *rows, *rows]))
    before = files()
    with pytest.raises(FedxaiError, match=message):
        fedxai("join", "study", "--aggregator", ADDRESS, "--dir", "new", *words.split())
    assert files() == before


@pytest.mark.parametrize("helm", [False, True])
def test_a_client_joins_with_a_database_whose_password_is_written_nowhere(postgres, tool, helm):
    url = postgres.database()
    password = urlsplit(url).password
    Path("password").write_text(password)
    query = "SELECT n AS patient_id, n % 61 AS age, n % 7 * 1.5 AS stay"
    query += " FROM generate_series(1, 500) n"
    words = "join", "study", "north", "--aggregator", ADDRESS, "--dir", "north", *["--helm"] * helm
    words += "--query", query, "--each-row-is-from-one-person", "--person-column", "patient_id"
    with pytest.raises(FedxaiError, match="take the password out"):
        fedxai(*words, "--database", url)
    fedxai(*words, "--database", url.replace(f":{password}@", "@"), "--password-file", "password")
    assert [path.name for path, text in files().items() if password.encode() in text] == [
        "password"
    ]
    if helm:
        init("--helm")
        accept("north", add("north/north.request.json"))
        objects, _ = rendered(tool, "north")
        assert secret(objects, "fedxai-database") == {"password": password.encode()}
        assert "'secretName': 'fedxai-database'" in str(objects)
    else:
        source = TableSource(load(Path("north/client.yaml"), ClientConfig).data)
        assert source.current().filled.sum() == 500


def test_an_owners_own_catalogue_is_checked_against_the_rows():
    join("north")
    own = "--aggregator", ADDRESS, "--catalogue", "north/catalogue.yaml"
    fedxai("join", "study", "south", *own, "--data", "rows.csv", "--dir", "south")
    assert Path("south/catalogue.yaml").read_bytes() == Path("north/catalogue.yaml").read_bytes()
    Path("other.csv").write_text(Path("rows.csv").read_text().replace("age", "years"))
    with pytest.raises(FedxaiError, match="age"):
        fedxai("join", "study", "west", *own, "--data", "other.csv", "--dir", "west")


def test_nothing_is_overwritten():
    found()
    before = files()
    for again in (init, lambda: join("north"), lambda: join("east", folder="hub")):
        with pytest.raises(FedxaiError, match="never overwritten"):
            again()
    assert files() == before


def test_joining_again_does_not_forget_what_was_spent():
    join("north")
    anchor = load(Path("north/client.yaml"), ClientConfig).anchor.file
    anchor.parent.mkdir(parents=True)
    anchor.touch()
    with pytest.raises(FedxaiError, match="joined from this machine before"):
        join("north", folder="afresh")


def test_renewed_keys_need_no_new_roster_but_a_new_ca_does():
    first, key = found(), Path("north/client.key").read_bytes()
    Path("safe").mkdir()
    Path("north/ca/ca.key").rename("safe/ca.key")
    with pytest.raises(FedxaiError, match="name the folder of the CA's key"):
        fedxai("renew", "--dir", "north")
    fedxai("renew", "--dir", "north", "--ca", "safe")
    assert Path("north/client.key").read_bytes() != key
    assert vouched_for("north/client.yaml", ClientConfig, "hub/roster.yaml")

    fedxai("renew", "--dir", "north", "--new-ca")
    with pytest.raises(FedxaiError, match="not from its CA"):
        vouched_for("north/client.yaml", ClientConfig, "hub/roster.yaml")
    fedxai("roster", "remove", "north", "--dir", "hub")
    assert "ANOTHER CA" in accept("south", add("north/north.request.json"))
    assert vouched_for("north/client.yaml", ClientConfig, "south/roster.yaml")
    (earlier,) = Path("south/earlier").iterdir()
    assert fingerprint(load_roster(earlier)) == first


def test_the_helm_values_render_to_the_same_roster_and_catalogue(tool):
    address = "hub.example.org:443"
    init("--helm", address=address)
    agreed = add(*(join(name, "--helm", address=address) for name in ("no", "010", "y")))
    accept("no", agreed)
    assert not list(Path("no").glob("*.key")), "the release makes its own keys"

    for folder in ("hub", "no"):
        objects, documents = rendered(tool, folder)
        ca = {f"tls.{end}": Path(folder, f"ca/ca.{end}").read_bytes() for end in ("crt", "key")}
        assert secret(objects, "fedxai-ca") == ca
        assert not any(each["kind"] == "TrainingJob" for each in objects)
        (roster,) = [each for each in documents if "members" in each]
        Path("rendered.yaml").write_text(yaml.safe_dump(roster))
        assert fingerprint(load_roster(Path("rendered.yaml"))) == agreed
    (client,) = [each for each in documents if "anchor" in each]
    config = convert(client, ClientConfig, Path("client.yaml"))
    assert config.aggregator == address
    assert config.data.catalogue.offer.columns[1].levels == ("no", "yes")
