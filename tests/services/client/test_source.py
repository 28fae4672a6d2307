"""A client's file as it changes, and the settings that name it."""

import shlex

import pytest
import yaml
from structlog.testing import CapturingLogger
from typer.testing import CliRunner

from fedxai_core.errors import FedxaiError
from fedxai_services.cli.main import app
from fedxai_services.client.source import TableSource, UnusableData
from fedxai_services.config import ClientConfig, Data, load
from fedxai_services.simulation.sites import write_site
from tests.security.harness import some_rows
from tests.services.federations import eventually, federation_of, in_threads


@pytest.fixture
def site(tmp_path):
    data = write_site(tmp_path, "site", {"x": [1, 2, 3]}, slots=10)
    return tmp_path / "site.csv", TableSource(Data(*(tmp_path / name for name in data.values())))


def settle(source):
    source.refresh()
    source.refresh()


def test_a_file_is_read_again_once_it_has_stopped_changing(site):
    file, source = site
    offer = source.offer
    for rows in (4, 5):
        file.write_text("x\n" + "1\n" * rows)
        source.refresh()
        assert source.current().filled.sum() == 3
    source.refresh()
    assert source.current().filled.sum() == 5 and source.current().offer == offer


def test_the_log_has_causes_and_no_cell_or_count(site, monkeypatch):
    file, source = site
    monkeypatch.setattr("fedxai_services.client.source.log", log := CapturingLogger())
    file.write_text("x\n" + "Jane\n" * 10 + "Jane,Doe\n")
    settle(source)
    text = str(log.calls)
    assert "nearly full" in text and "do not parse" in text and "no row fits" in text
    assert "Jane" not in text and not any(map(str.isdigit, text))
    file.write_text("Jane\n1\n")
    settle(source)
    with pytest.raises(UnusableData, match="has no column 'x'$"):
        source.current()


def test_a_client_whose_file_comes_back_unchanged_rejoins(tmp_path):
    def connected():
        with federation.remote() as remote:
            return [client.connected for client in remote.describe().clients]

    federation = federation_of(tmp_path, [some_rows(50, seed) for seed in range(3)])
    with in_threads(federation):
        away = (tmp_path / "c0.csv").rename(tmp_path / "away")
        eventually(lambda: connected() == [False, True, True])
        away.rename(tmp_path / "c0.csv")
        eventually(lambda: all(connected()))


@pytest.mark.parametrize(
    ("read", "policy"),
    [
        ({}, {}),
        ({}, {"personColumn": "who is", "maxRowsPerPerson": 3}),
        ({"read": {"decimal": ",", "separator": ";", "skipRagged": True}}, {}),
    ],
)
def test_a_configuration_of_0_1_0_is_told_the_command_that_drafts_its_catalogue(
    tmp_path, monkeypatch, read, policy
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my rows.csv").write_text(
        "who is;x\n" + "".join(f"p{n};0,{n}\n" for n in range(50))
    )
    files = {"certificate": "c", "key": "k", "roster": "r", "state": "s", "anchor": {"file": "a"}}

    def start(data, policy):
        settings = files | {"aggregator": "localhost:1", "data": data, "policy": policy}
        (tmp_path / "client.yaml").write_text(yaml.safe_dump(settings))
        return TableSource(load(tmp_path / "client.yaml", ClientConfig).data)

    with pytest.raises(FedxaiError, match="Draft one with `fedxai data check") as refusal:
        start({"file": "my rows.csv"} | read, policy)
    command = str(refusal.value).partition("with `fedxai ")[2].partition("`")[0]
    command += "" if policy else " --each-row-is-a-person"
    CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    source = start({"file": "my rows.csv", "catalogue": "catalogue.yaml"}, {})
    assert source.current().filled.sum() == 50
    assert source.person_column == policy.get("personColumn")
