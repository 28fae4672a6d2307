"""Descriptions and evaluations in a real federation."""

from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

import msgspec
import pytest
from typer.testing import CliRunner

import fedxai
from fedxai_core.filters import Comparison
from fedxai_core.spec import JobSpec
from fedxai_core.studies import Study
from fedxai_core.tables.sample import sample_table
from fedxai_security.privacy import noise
from fedxai_services.cli.main import app
from fedxai_services.simulation.local import LocalFederation
from fedxai_services.study.jobs import evaluate_spec
from tests.services.federations import aggregator_thread, client_threads

STAY, AGE = "stay (days)", "age (years)"
SITES = [sample_table(site, 3) for site in range(3)]


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    command("data", "sample", folder, "--sites", 3)
    files = {
        n: {"file": f"hospital-{n}.csv", "catalogue": f"hospital-{n}.catalogue.yaml"} for n in "123"
    }
    clients = {f"h{n}": {"data": data, "policy": {"allowExact": True}} for n, data in files.items()}
    with aggregator_thread(local := LocalFederation(folder, clients)):
        yield local


@contextmanager
def joined(local):
    with client_threads(local):
        local.wait_for_clients()
        yield fedxai.Federation(local.config("operator"), progress=False)


@pytest.fixture(scope="module")
def models(local):
    with joined(local) as federation:
        job = {"target": STAY, "exact": True, "method": "additive"}
        derive = "ratio = 'CRP (mg/L)' / 'eGFR (mL/min)'"
        return {
            "ratio": federation.train("ratio", inputs=[AGE, "ratio"], derive=derive, **job),
            "wide": federation.train("wide", holdout=0.2, **job),
            "whole": federation.train("whole", inputs=AGE, holdout=0, **job),
        }


def test_a_description_is_filtered_derived_cheap_and_verifiable(local, models):
    folder, operator = local.folder, ("--config", local.config("operator"))
    with joined(local) as federation:
        before = federation.clients()[0].budget.share_used
        options = "--name", "table", "--columns", f"{AGE},year", "--by", "admission"
        options += "--filter", f"{AGE} >= 60", "--derive", "year = year(admitted)"
        text = command("job", "describe", *operator, *options, "--out", folder / "t.json")
        assert command("job", "describe", *operator, *options) == text
        assert 0 < federation.clients()[0].budget.share_used - before < 0.0125
        assert federation.model().schema == models["whole"].schema
    summary = fedxai.load_summary(folder / "t.json")
    overall, older = summary.groups[0], sum((site[AGE].numbers >= 60).sum() for site in SITES)
    assert abs(overall.rows.value - older) < 3 * (overall.rows.high - overall.rows.value)
    assert 2021 < overall.columns[1].mean.value < 2027
    assert summary.privacy.epsilon == 0.85 and "admission: planned" in text
    command("audit", "export", *operator, "--out", folder / "bundle")
    verdict = command("audit", "verify", folder / "bundle", "--roster", folder / "roster.yaml")
    assert "Verified" in verdict
    assert "The description of the job 'table' was fetched" in command(
        "audit", "verify", folder / "bundle", "--roster", folder / "roster.yaml", "--json"
    )


def test_an_evaluation_scores_the_holdout_that_both_models_left_out(local, models):
    with joined(local) as federation:
        exact = federation.evaluate("ratio", "wide", exact=True)
        text = command(
            "job", "evaluate", "--config", local.config("operator"), "wide", "--by", "admission"
        )
    (group,) = exact.groups
    assert group.rows.value == models["ratio"].quality.rows < models["wide"].quality.rows
    assert group.losses[0].holdout.value == pytest.approx(models["ratio"].headline.value ** 2)
    assert exact.better == "wide" and "admission: emergency" in text


def test_an_evaluation_takes_the_models_filters_unless_it_has_its_own(local, models):
    with joined(local) as federation:
        offers = federation.offers()
    older = (Comparison(AGE, ">=", 60),)
    pair = [("a", msgspec.structs.replace(models["wide"], filter=older)), ("b", models["ratio"])]
    assert evaluate_spec(offers, pair, {}).filter == older
    assert evaluate_spec(offers, pair, {"filter": f"{AGE} < 9"}).filter[0].value == 9
    assert not evaluate_spec(offers, pair, {"exact": True}).filter


@pytest.mark.parametrize(
    ("name", "holdout", "cause"),
    [
        ("whole", 0.1, "trained on all rows"),
        ("ratio", 0.2, "at most 0.1"),
        ("x", 0.1, "no job named"),
    ],
)
def test_the_aggregator_refuses_a_model_that_saw_the_holdout(local, models, name, holdout, cause):
    spec = JobSpec(models["ratio"].schema, holdout=holdout, study=Study((name,)))
    with pytest.raises(fedxai.FedxaiError, match=cause):
        fedxai.Federation(local.config("operator"), progress=False).run(spec)


def test_a_client_whose_counts_disagree_fails_the_job(local):
    honest, calls = noise.clipped_total, count()

    def lying(*arguments):
        # The first of the second round's three answers.
        return honest(*arguments) * (3 if next(calls) == 3 else 1)

    failing = pytest.raises(fedxai.JobFailed, match="no rows could have given the sums")
    with joined(local) as federation, patch.object(noise, "clipped_total", lying), failing:
        federation.describe("admission")


def test_a_changed_catalogue_ends_the_evaluation_of_earlier_models(local, models):
    path = local.folder / "hospital-2.catalogue.yaml"
    catalogue = msgspec.yaml.decode(original := path.read_bytes())
    catalogue["columns"][1]["factor"] = 1.001
    path.write_bytes(msgspec.yaml.encode(catalogue))
    with joined(local) as federation, pytest.raises(fedxai.FedxaiError, match="h2 has changed its"):
        federation.evaluate("wide")
    path.write_bytes(original)
    with joined(local) as federation:
        assert federation.evaluate("wide", exact=True).groups[0].losses


@pytest.mark.parametrize("event", ["restore", "unit"])
def test_a_restored_ledger_or_another_unit_ends_it_until_the_model_is_trained_again(local, event):
    config, backup = ("--config", local.config("h1")), local.folder / f"{event}.backup"
    job = {"target": STAY, "inputs": AGE, "exact": True, "method": "additive"}
    command("backup", backup, *config)
    with joined(local) as federation:
        federation.train(f"before-{event}", **job)
    command(*(("restore", backup) if event == "restore" else ("ledger", "change-unit")), *config)
    with joined(local) as federation:
        with pytest.raises(fedxai.FedxaiError, match="h1 has another ledger, or has restored"):
            federation.evaluate(f"before-{event}")
        federation.train(f"after-{event}", **job)
        assert federation.evaluate(f"after-{event}", exact=True).groups[0].losses


def test_a_new_ledger_ends_it_too(local, models):
    state = local.folder / "state/h3"
    state.rename(state.with_name("lost"))
    (local.folder / "anchors/h3").unlink()
    with (
        joined(local) as federation,
        pytest.raises(fedxai.FedxaiError, match="h3 has another ledger"),
    ):
        federation.evaluate("wide")
