"""A real Prometheus scrapes two real federations, one with the defaults and one made to leak, and
a server of predictions."""

import json
import math
import re
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pandas as pd
import pytest
import yaml

from fedxai_core.schema import Column, Schema
from fedxai_core.spec import JobSpec
from fedxai_security.gate import Gate
from fedxai_security.policy import Policy
from fedxai_services.simulation.local import LocalFederation, free_address
from fedxai_services.simulation.sites import write_site
from tests.services.federations import eventually, finished, in_threads, model_of, run_job
from tests.services.serving.servers import listening, saved

ROOT = Path(__file__).parents[3]
FILES = ROOT / "charts/fedxai/files"
RULES = [
    rule
    for group in yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
]
HOSTILE = '=cmd()<script>"} 1\nfedxai_injected{a="\\'


class Prometheus:
    def __init__(self, program, folder, targets):
        self.address, self.began = free_address(), time.time()
        groups = [{"targets": own, "labels": {"namespace": name}} for name, own in targets.items()]
        scrapes = {"job_name": "fedxai", "scrape_timeout": "1s", "static_configs": groups}
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(FILES / "alerts.yaml")],
            "scrape_configs": [scrapes],
        }
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        # Debian's build would keep its data under /var.
        options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]
        options += [f"--web.listen-address={self.address}", "--log.level=error"]
        self.process = subprocess.Popen([program, *options], cwd=folder)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            return json.load(page)["data"]

    def now(self, query):
        with suppress(OSError):  # it is starting, or the caller will wait in vain
            return self.get("query", query=query)["result"]

    def ever(self, query):
        found = self.get("query_range", query=query, start=self.began, end=time.time(), step=0.5)
        return [float(value) for series in found["result"] for _, value in series["values"]]

    def has_data(self, query):
        """A range ends up to a step before now, so the newest scrape may take a moment to show."""
        deadline = time.monotonic() + 20
        while not any(map(math.isfinite, self.ever(query))):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.2)
        return True

    def firing(self, namespace):
        alerts = self.now(f'ALERTS{{alertstate="firing", namespace="{namespace}"}}')
        return {alert["metric"]["alertname"] for alert in alerts or ()}


def linear_federation(folder, rows, inputs, target, policy):
    """Returns it with its schema, and the addresses to scrape."""
    rng, names = np.random.default_rng(0), [f"x{number}" for number in range(inputs)]
    clients = {}
    for name in ("c0", "c1", "c2"):
        frame = pd.DataFrame(rng.normal(size=(rows, inputs)), columns=names)
        frame[target.replace("\n", " ")] = frame.sum(axis=1) + rng.normal(size=rows)
        data = write_site(folder, name, frame)
        clients[name] = {"data": data, "policy": policy, "monitor": free_address()}
    federation = LocalFederation(folder, clients)
    schema = Schema(Column(target), tuple(map(Column, names)))
    return federation, schema, [federation.monitor, *(c["monitor"] for c in clients.values())]


def run_under_watch(federation, spec, prometheus):
    """The job waits until Prometheus has seen it running."""
    seen, answer = threading.Event(), Gate.answer
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Gate, "answer", lambda gate, view: seen.wait(120) and answer(gate, view))
        with federation.remote() as remote:
            name = remote.submit(spec).name
        eventually(lambda: prometheus.now("fedxai_job_progress_ratio"))
        seen.set()
        return finished(federation, name)


def predict(server):
    rows = [{"x0": 0, "x1": 1}] * 100
    return httpx.post(f"http://{server}/predict", json={"rows": rows}, trust_env=False)


@pytest.fixture(scope="module")
def scene(tmp_path_factory, tool):
    folder = tmp_path_factory.mktemp
    default, schema, targets = linear_federation(folder("default"), 6000, 2, "y", {})
    careless = {"allowExact": True, "rowFloor": 0}
    leaky, wide, leaky_targets = linear_federation(folder("leaky"), 70, 100, HOSTILE, careless)
    with ExitStack() as stack:
        server = f"127.0.0.1:{stack.enter_context(listening(default.folder / 'model.json'))}"
        namespaces = {"default": [*targets, server], "leaky": leaky_targets}
        prometheus = Prometheus(tool("prometheus"), folder("prometheus"), namespaces)
        stack.callback(prometheus.stop)
        stack.enter_context(in_threads(default))
        _, clients = stack.enter_context(in_threads(leaky))
        clients["c0"].gate.adopt(Policy(20, allow_exact=True, row_floor=0), None)
        eventually(lambda: prometheus.now("count(fedxai_bytes_total) == 16"))
        job = run_under_watch(default, JobSpec(schema), prometheus)
        spec = JobSpec(wide, "additive", exact=True, holdout=0.4, row_floor=0)
        models = model_of(default, job), model_of(leaky, run_job(leaky, spec))
        eventually(lambda: prometheus.now("count(fedxai_model_info) == 2"))
        eventually(lambda: "FedxaiExactSumsInUse" in prometheus.firing("leaky"))
        saved(default.folder, models[0])
        eventually(lambda: predict(server).is_success)
        shown = *targets[:2], *leaky_targets[:2], server
        pages = [default.metrics(address) for address in shown]
        clients["c2"].stop()
        yield SimpleNamespace(prometheus=prometheus, models=models, pages=pages)


def test_promtool_finds_no_fault_in_any_page(scene, tool):
    for page in scene.pages:
        command = [tool("promtool"), "check", "metrics"]
        run = subprocess.run(command, input=page, capture_output=True, text=True)
        assert (run.returncode, run.stdout + run.stderr) == (0, "")
    assert sum("\nprocess_resident_memory_bytes " in page for page in scene.pages) == 3


def test_the_leaky_model_sets_off_the_alert_and_the_default_one_does_not(scene):
    default, leaky = (model.leakage.auc for model in scene.models)
    assert leaky.low > 0.6 and abs(default.value - 0.5) < 0.06
    expected = {"FedxaiLeakageHigh", "FedxaiExactSumsInUse", "FedxaiPolicyChanged"}
    expected.add("FedxaiModelFetched")
    assert eventually(lambda: scene.prometheus.firing("leaky") == expected)
    assert not scene.prometheus.ever(
        'ALERTS{severity!="info", alertstate="firing", namespace="default"}'
    )


def test_every_alert_evaluates_and_names_only_series_that_exist(scene):
    def healthy():
        groups = scene.prometheus.get("rules")["groups"]
        return [rule["health"] for g in groups for rule in g["rules"]] == ["ok"] * len(RULES)

    assert eventually(healthy)
    for name in {name for rule in RULES for name in re.findall(r"fedxai_\w+", rule["expr"])}:
        assert scene.prometheus.has_data(name), name


@pytest.mark.parametrize("name", ["operators", "auditors"])
def test_every_panel_gets_data(scene, name):
    dashboard = json.loads((FILES / f"dashboards/{name}.json").read_text())
    variables = {"$namespace": "default", "$__rate_interval": "1m", "$__range": "1h"}
    panels = [panel for panel in dashboard["panels"] if panel["type"] != "row"]
    assert len(panels) > 10
    for panel in panels:
        assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"]
        for target in panel["targets"]:
            query = re.sub(r"\$\w+", lambda variable: variables[variable[0]], target["expr"])
            assert scene.prometheus.has_data(query), panel["title"]


def test_a_column_name_stays_text_in_a_label(scene):
    (info,) = scene.prometheus.now('fedxai_model_info{namespace="leaky"}')
    assert info["metric"]["target"] == HOSTILE.replace("\n", "\\n")
    assert not scene.prometheus.ever("fedxai_injected")


def test_the_alerts_pass_their_promtool_tests(tool):
    files = sorted(Path(__file__).parent.glob("alert_cases*.yaml"))
    run = subprocess.run(
        [tool("promtool"), "test", "rules", *files], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    cases = [case for file in files for case in yaml.safe_load(file.read_text())["tests"]]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    for rule in RULES:
        outcomes = {
            "exp_alerts" in check for check in checks if check["alertname"] == rule["alert"]
        }
        assert outcomes == {True, False}, rule["alert"]


def test_each_alert_has_its_runbook_entry():
    headings = re.findall(r"^## (Fedxai\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert headings == [rule["alert"] for rule in RULES]
    for rule in RULES:
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{rule['alert'].lower()}"
