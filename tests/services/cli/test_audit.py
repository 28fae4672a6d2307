"""The auditor's commands, on a real federation that lives through a renewal and a crash."""

import json
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from fedxai_core.errors import FedxaiError
from fedxai_core.spec import NetworkOptions
from fedxai_security.audit.attacks import references, suite
from fedxai_security.audit.attacks.probes import probes
from fedxai_security.audit.log import read_record
from fedxai_security.audit.verify.bundle import read_bundle
from fedxai_security.audit.verify.faults import AuditError
from fedxai_services.cli.main import app
from fedxai_services.storage.errors import StorageError
from tests.security.audit.attacks.builds import quick_noise
from tests.security.harness import PRIVATE, some_rows
from tests.services.federations import (
    aggregator_thread,
    client_threads,
    eventually,
    federation_of,
    finished,
)

NAMES = "<script>alert(1)</script>", "=cmd()", '"><img src=x>\u202e'
SPEC = replace(PRIVATE, holdout=0.3)
JOBS = {
    "private": SPEC,
    "exact": replace(SPEC, exact=True),
}
if find_spec("torch"):
    JOBS["network"] = replace(SPEC, method="fedavg", holdout=0, network=NetworkOptions((4,), 2))


def fedxai(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def printed(*words):
    result = fedxai(*words)
    assert result.exit_code == 0, result.exception
    return result.stdout


def write_rows(path, count):
    rows = some_rows(count)
    pd.DataFrame(np.c_[rows.x, rows.y], columns=NAMES).to_csv(path, index=False)


def export_evidence(federation):
    """The heads and then the bundle, into the federation's folder."""
    for name in federation.clients:
        out = federation.folder / f"{name}.head"
        printed("ledger", "export", "--config", federation.config(name), "--out", out)
    auditor, bundle = federation.config("auditor"), federation.folder / "log.bundle"
    printed("audit", "export", "--config", auditor, "--out", bundle)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the bundle, the heads and the roster that an auditor would hold."""
    folder = tmp_path_factory.mktemp("audit")
    federation = federation_of(folder, [some_rows(2000, seed) for seed in range(3)])
    with client_threads(federation):
        with aggregator_thread(federation) as aggregator, federation.remote() as remote:
            federation.wait_for_clients()
            release, stopped = aggregator.store.release, []

            def fail_at_the_third(record, *rest, **options):
                """A crash between the clients' answers and the log."""
                if aggregator.store.job(record.job).rounds == 2:
                    stopped.append(record)
                    raise StorageError("the disk is gone")
                release(record, *rest, **options)

            aggregator.store.release = fail_at_the_third
            remote.submit(JOBS["private"], "private")
            eventually(lambda: stopped)
        federation.issue("aggregator")
        with aggregator_thread(federation):
            federation.wait_for_clients()
            for name, spec in JOBS.items():
                with federation.remote() as remote:
                    remote.submit(spec, name)
                assert (job := finished(federation, name)).phase == "succeeded", job.error
            export_evidence(federation)
    return folder


def evidence(folder):
    return folder / "log.bundle", "--roster", folder / "roster.yaml", "--head", folder


def contents(folder):
    return read_bundle((folder / "log.bundle").read_bytes()).contents


def test_a_real_log_verifies_across_a_crash_and_a_renewal(folder):
    assert len({read_record(link).signed.certificate for link in contents(folder).log}) == 2
    answer = json.loads(printed("audit", "verify", *evidence(folder), "--json"))
    verdict = answer["verdict"]
    assert (answer["fault"], verdict["warnings"], verdict["unchecked"]) == (None, [], [])
    jobs = {job["name"]: job for job in verdict["jobs"]}
    assert [job["unreleased"] for job in jobs.values()] == [1] + [0] * (len(JOBS) - 1)
    assert all(2 < jobs[name]["epsilon"] <= 3 for name, spec in JOBS.items() if not spec.exact)
    assert sum(jobs["private"]["budget"].values()) == pytest.approx(1)


def test_without_heads_it_says_so(folder):
    assert "Not checked" not in printed("audit", "verify", *evidence(folder))
    assert "Not checked" in printed("audit", "verify", *evidence(folder)[:3])


def test_a_swapped_model_file_fails_by_name(folder, tmp_path):
    file, model = tmp_path / "model.json", contents(folder).models["exact"]
    file.write_bytes(model)
    assert "of the job 'exact'" in printed("audit", "verify", *evidence(folder), "--model", file)
    file.write_bytes(model.replace(b"{", b"{ ", 1))
    result = fedxai("audit", "verify", *evidence(folder), "--model", file, "--json")
    assert result.exit_code == 1 and json.loads(result.stdout)["fault"] == "swapped"


def test_no_page_is_made_of_a_bundle_that_fails(folder, tmp_path):
    bundle, out = tmp_path / "log.bundle", tmp_path / "report.html"
    bundle.write_bytes((folder / "log.bundle").read_bytes().replace(b"evaluate", b"evacuate", 1))
    result = fedxai("audit", "report", bundle, *evidence(folder)[1:], "--out", out)
    assert isinstance(result.exception, AuditError) and not out.exists()
    printed("audit", "report", *evidence(folder), "--out", out)
    older = out.read_bytes()
    assert fedxai("audit", "report", bundle, *evidence(folder)[1:], "--out", out).exit_code
    assert not out.exists() and (tmp_path / "report.html.superseded").read_bytes() == older
    result = fedxai("audit", "report", *evidence(folder), "--job", "absent", "--out", out)
    assert "no job named 'absent'" in str(result.exception)


def test_the_attack_command_reports_a_leaky_job(tmp_path, monkeypatch):
    monkeypatch.setattr(references, "MODELS", 3)
    write_rows(tmp_path / "few.csv", 24)
    text = printed("audit", "attack", tmp_path / "few.csv", "--exact", "--set", "rowFloor=0")
    assert "RECOVERED" in text and "claims no epsilon" in text and "\u202e" not in text


@pytest.mark.parametrize("factor", [1, 0.8])
def test_the_attack_command_fails_if_the_gates_noise_is_too_small(tmp_path, monkeypatch, factor):
    write_rows(tmp_path / "rows.csv", 2000)
    monkeypatch.setattr(references, "MODELS", 3)
    quick_noise(monkeypatch, factor)
    command = "audit", "attack", tmp_path / "rows.csv", "--clients", 3, "--trials"
    if factor == 1:
        found = json.loads(printed(*command, 0, "--json"))
        assert found["sums"]["epsilon"] == pytest.approx(3, rel=0.05) and not found["timing"]
    else:
        monkeypatch.setattr(suite, "probes", lambda random: probes(random)[:1])
        result = fedxai(*command, 50)
        assert re.search("Noise +REFUTED", result.stdout) and "shortfall" in result.stdout
        assert re.search(r"the row-count edge +[01]\.\d+ +0\.516", result.stdout)
        assert isinstance(result.exception, FedxaiError)


def test_the_attack_command_takes_a_jobs_options(monkeypatch):
    monkeypatch.setattr(references, "MODELS", 2)
    options = "--outcome amount --exact --method additive --clients 3 --inputs admission,ratio"
    derive = "--derive", "ratio = 'CRP (mg/L)' / 'age (years)'"
    text = printed("audit", "attack", *options.split(), *derive)
    assert "additive, for the outcome amount" in text and "3 of a row's 3 values" in text


def test_a_simulation_leaves_evidence_that_its_own_hint_verifies(tmp_path):
    write_rows(tmp_path / "rows.csv", 200)
    out = tmp_path / "my out"
    (out / "audit").mkdir(parents=True)
    (out / "audit/earlier.head").write_bytes(b"from another simulation")
    command = [sys.executable, "-m", "fedxai_services", "simulate", tmp_path / "rows.csv"]
    command += ["--exact", "--clients", "3", "--out", out]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    text = printed(*shlex.split(said.rpartition("with: fedxai")[2]))
    assert "Verified" in text and "Not checked" not in text
    assert (out / "report.html").is_file()
    assert not any(b"PRIVATE KEY" in file.read_bytes() for file in (out / "audit").iterdir())
