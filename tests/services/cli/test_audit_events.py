"""What happens to a real federation, as its auditor, its owners and its metrics then see it."""

import json
import shutil

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from fedxai_core.spec import JobSpec, RuleOptions
from tests.security.harness import SCHEMA, some_rows
from tests.services.cli.test_audit import evidence, export_evidence, printed
from tests.services.federations import (
    aggregator_thread,
    client_threads,
    eventually,
    federation_of,
    run_job,
)

SPEC = JobSpec(SCHEMA, holdout=0, rules=RuleOptions(max_rules=1))


@pytest.fixture
def federation(tmp_path):
    return federation_of(tmp_path, [some_rows(1500, seed) for seed in range(3)], {"epsilon": 6})


def verdict_of(federation):
    export_evidence(federation)
    return json.loads(printed("audit", "verify", *evidence(federation.folder), "--json"))["verdict"]


def set_budget(federation, name, epsilon):
    settings = yaml.safe_load(federation.config(name).read_text())
    federation.config(name).write_text(yaml.safe_dump(settings | {"policy": {"epsilon": epsilon}}))


def gauge(federation, name, **labels):
    families = text_string_to_metric_families(federation.metrics())
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_a_raised_budget_a_restore_and_a_new_ledger_all_show_and_add_up(federation, tmp_path):
    def with_clients(job=None):
        with client_threads(federation):
            federation.wait_for_clients()
            assert job is None or run_job(federation, SPEC, job).phase == "succeeded"

    with aggregator_thread(federation):
        with_clients("first")
        shutil.copytree(tmp_path / "state/c1", tmp_path / "backup")
        set_budget(federation, "c0", 100)
        with_clients("second")
        set_budget(federation, "c0", 6)
        for lost in ("c1", "c2"):
            shutil.rmtree(tmp_path / "state" / lost)
        shutil.move(tmp_path / "backup", tmp_path / "state/c1")
        printed("ledger", "start-anew", "--config", federation.config("c2"))
        with_clients()
        verdict = verdict_of(federation)
        changed = "fedxai_privacy_ledger_change_timestamp_seconds"
        for client, kind in (("c0", "policy"), ("c1", "restore"), ("c2", "anew")):
            eventually(lambda c=client, k=kind: gauge(federation, changed, client=c, kind=k))
        spent = gauge(federation, "fedxai_privacy_epsilon_spent", client="c2")

    warnings = " ".join(verdict["warnings"])
    for words in ("from 6 to 100", "from 100 to 6", "c1 restored", "c2 started its ledger anew"):
        assert words in warnings
    epsilons = [client["epsilon"] for client in verdict["clients"]]
    assert spent > 3 and epsilons == pytest.approx([spent] * 3)
    shown = json.loads(printed("ledger", "show", "--config", federation.config("c1"), "--json"))
    listed = sum(job["shareUsed"] for job in shown["jobs"]) + shown["shareUsedSinceBackup"]
    assert listed == pytest.approx(shown["shareUsed"]) == verdict["clients"][0]["shareUsed"]
    page = printed("audit", "report", *evidence(tmp_path), "--out", "-")
    assert "from 6 to 100" in page and "was fetched by" in page
