"""What real services export, before and after a restart."""

import math
import re
import time
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from fedxai_security.audit.ceilings import tpr_ceiling
from fedxai_security.gate import Gate
from fedxai_security.ledger.ledger import read_ledger
from fedxai_security.policy import Policy
from fedxai_services.aggregator import jobs
from tests.core.explain.models import made_up
from tests.handmade import ward_model
from tests.security.harness import EXACT, PRIVATE, some_rows
from tests.services.federations import (
    aggregator_thread,
    client_threads,
    eventually,
    federation_of,
    in_threads,
    model_of,
    run_job,
)
from tests.services.serving.servers import caller, saved

PARTS = [some_rows(1500, seed) for seed in range(4)]
# What a process counts for itself, and so starts anew.
OF_THE_PROCESS = ("process_", "fedxai_bytes", "fedxai_client_response", "fedxai_phase")


def scrape(exporter):
    """By name and then the labels' values, in the order of the labels' names."""
    families = text_string_to_metric_families(generate_latest(exporter.registry).decode())
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([s.name, *s.labels.values()]): s.value for s in samples}


def lasting(exporter):
    return {key: v for key, v in scrape(exporter).items() if not key.startswith(OF_THE_PROCESS)}


def having(word, exporter):
    return [key for key in scrape(exporter) if word in key]


def test_metrics_follow_the_jobs_and_are_the_same_after_a_restart(tmp_path):
    federation = federation_of(tmp_path, PARTS)
    with in_threads(federation) as (aggregator, clients):
        metrics, own = aggregator.metrics, clients["c0"]._metrics
        assert not having("membership", metrics) + having("fedxai_model", metrics)
        assert scrape(metrics)["fedxai_privacy_epsilon_spent c0 row"] == 0

        private = run_job(federation, replace(PRIVATE, holdout=0.4), "first-job")
        model, seen = model_of(federation, private), scrape(metrics)
        standing = read_ledger(tmp_path / "state/c0")[-1].link.record.standing
        for found in (seen, scrape(own)):
            assert 3 < found["fedxai_privacy_epsilon_spent c0 row"] == standing.epsilon
            assert found["fedxai_privacy_epsilon_budget c0 row"] == 10
            assert found["fedxai_privacy_budget_used_ratio c0"] == standing.share_used
            assert found["fedxai_leakage_exact_sums_total"] == 0
        assert seen["fedxai_privacy_model_epsilon row"] == 3
        assert seen["fedxai_leakage_membership_auc"] == model.leakage.auc.value
        assert seen["fedxai_leakage_membership_tpr_high"] == model.leakage.tpr.high
        assert seen["fedxai_leakage_membership_tpr_ceiling"] == tpr_ceiling(model)
        assert seen["fedxai_model_holdout_margin rmse"] == model.headline.margin
        assert seen["fedxai_privacy_noise_ratio"] > 0.8 and not seen["fedxai_privacy_noise_refuted"]
        assert seen["fedxai_leakage_fewest_rule_rows"] == min(r.rows for r in model.predictor.rules)
        assert seen["fedxai_leakage_smallest_cohort_clients"] == 4
        assert seen["fedxai_client_response_seconds_count c3"] == private.rounds
        assert scrape(own)["fedxai_phase_duration_seconds_count mask"] == private.rounds

        exact = run_job(federation, EXACT)
        before, own_before = lasting(metrics), lasting(own)
        assert lasting(metrics) == before
        for found in (before, own_before):
            assert found["fedxai_privacy_epsilon_spent c0 row"] == math.inf
            assert found["fedxai_leakage_exact_sums_total"] == exact.rounds
        assert before["fedxai_privacy_model_epsilon row"] == math.inf
        assert before["fedxai_rounds_total completed"] == private.rounds + exact.rounds
        assert before["fedxai_jobs_ended_total succeeded"] == 2
        # The latest model had no holdout, and the one before must not speak for it.
        assert not having("membership", metrics) + having("holdout", metrics)
        assert not having("first-job", metrics) + having("fedxai_job_", metrics)

    with in_threads(federation) as (aggregator, clients):
        assert lasting(aggregator.metrics) == before
        assert eventually(lambda: lasting(clients["c0"]._metrics) == own_before)


def test_repeats_are_counted_when_the_data_or_the_roster_has_changed(tmp_path):
    federation = federation_of(tmp_path, PARTS)

    def repeats_after(*specs):
        with aggregator_thread(federation) as aggregator, client_threads(federation):
            for spec in specs:
                model_of(federation, run_job(federation, spec))
            seen = scrape(aggregator.metrics)
        return [seen[f"fedxai_leakage_exact_repeats_total {what}"] for what in ("data", "roster")]

    assert repeats_after(EXACT, EXACT, replace(EXACT, method="merge")) == [0, 0]
    lines = (tmp_path / "c2.csv").read_text().splitlines()
    (tmp_path / "c2.csv").write_text("\n".join([*lines[:-1], "0.1,0.2,0.3"]))
    assert repeats_after(EXACT, EXACT) == [1, 0]
    del federation.roles["c3"], federation.clients[3]
    federation.write_roster()
    assert repeats_after(EXACT, EXACT) == [1, 1]


def test_refusals_absence_and_leaving_the_roster(tmp_path):
    federation = federation_of(tmp_path, PARTS, policy={})
    federation.issue("c1", days=3)
    with in_threads(federation) as (aggregator, clients):
        metrics = aggregator.metrics
        assert run_job(federation, EXACT).phase == "failed"
        seen = scrape(metrics)
        assert all(seen[f"fedxai_refusals_total {name} policy"] == 1 for name in clients)
        assert seen["fedxai_jobs_ended_total failed"] == 1
        expiry = seen["fedxai_certificate_expiry_timestamp_seconds c1 client"]
        assert expiry == pytest.approx(time.time() + 3 * 86400, abs=3600)

        clients["c1"].stop()
        eventually(lambda: scrape(metrics)["fedxai_clients_connected"] == 3)
        assert scrape(metrics)["fedxai_client_connected c1"] == 0
        assert having("fedxai_client_away", metrics) == ["fedxai_client_away c1 stopping"]
        assert "fedxai_privacy_epsilon_spent c1 row" in having(" c1", metrics)
        del federation.roles["c1"]
        federation.write_roster()
        eventually(lambda: not having(" c1", metrics))
        assert scrape(metrics)["fedxai_roster_clients"] == 3


def test_a_job_that_cannot_move_stays_stalled_across_a_restart(tmp_path, monkeypatch):
    federation, answer, stuck = federation_of(tmp_path, PARTS), Gate.answer, [True]
    answers = Counter()

    def slow_from_the_third_round(gate, view):
        answers[gate] += 1
        eventually(lambda: not stuck or answers[gate] <= 2)
        return answer(gate, view)

    monkeypatch.setattr(Gate, "answer", slow_from_the_third_round)
    with client_threads(federation):
        with aggregator_thread(federation) as aggregator:
            federation.wait_for_clients()
            with federation.remote() as remote:
                remote.submit(PRIVATE)
                remote.submit(PRIVATE)
            eventually(lambda: scrape(aggregator.metrics).get("fedxai_job_rounds") == 2)
            eventually(lambda: 0 < scrape(aggregator.metrics)["fedxai_job_progress_ratio"] < 0.5)
            moved = scrape(aggregator.metrics)["fedxai_job_progress_timestamp_seconds"]
        with aggregator_thread(federation) as aggregator:
            after = scrape(aggregator.metrics)
        stuck.clear()
    assert after["fedxai_jobs running"] == after["fedxai_jobs queued"] == 1
    assert after["fedxai_job_rounds"] == 2
    assert after["fedxai_job_progress_timestamp_seconds"] <= moved


def test_the_manual_lists_every_metric_with_its_type_labels_and_exporters(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "_RECEIPTS_SECONDS", 0.2)
    federation, exported = federation_of(tmp_path, PARTS[:3]), {}

    def note(who, families):
        for family in families:
            name = family.name + "_total" * (family.type == "counter")
            labels = {label for sample in family.samples for label in sample.labels} - {"le"}
            if name.startswith("fedxai_") and not name.endswith("_created"):
                known = exported.setdefault(name, (family.type, set(), set()))
                known[1].update(labels)
                known[2].add(who)

    with in_threads(federation) as (aggregator, clients):
        model_of(federation, run_job(federation, replace(EXACT, holdout=0.2)))
        clients["c1"].gate.adopt(Policy(epsilon=20), None)
        eventually(lambda: having("ledger_change", aggregator.metrics))
        clients["c1"].stop()
        eventually(lambda: having("client_away", aggregator.metrics))
        note("A", aggregator.metrics.describe())
        note("C", clients["c0"]._metrics.describe())
    for model in ward_model(), made_up("tsk", "classes")[0]:
        call = caller(saved(tmp_path, model))
        call(json={})
        note("S", text_string_to_metric_families(call("/metrics").text))
    manual = (Path(__file__).parents[3] / "docs/metrics.md").read_text()
    rows = re.findall(r"^\| `(fedxai_\w+)` \| (\w+) \|(.*?)\|(.*?)\|", manual, re.MULTILINE)
    listed = {
        name: (kind, set(re.findall(r"\w+", labels)), set(who.split()))
        for name, kind, labels, who in rows
    }
    assert listed == exported
