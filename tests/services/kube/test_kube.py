"""Failures that a real API server cannot be made to have. tests/cluster has the rest."""

import asyncio
import json
import threading
import time
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import kubernetes
import pytest

from fedxai_core.errors import FedxaiError
from fedxai_core.tables.sample import sample_catalogue
from fedxai_security.identity import pki
from fedxai_security.identity.chain import seal
from fedxai_security.identity.roster import Credentials, Identity
from fedxai_security.ledger.entries import Account, Entry, Standing
from fedxai_security.ledger.ledger import Ledger
from fedxai_security.policy import Policy
from fedxai_security.privacy.accounting import Filter
from fedxai_services.aggregator import trainingjobs
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.service import Aggregator
from fedxai_services.config import load
from fedxai_services.kube.anchor import ConfigMapAnchor
from fedxai_services.kube.api import ApiError, Namespace
from fedxai_services.kube.certificates import renew
from fedxai_services.simulation.local import LocalFederation
from tests.services.federations import aggregator_thread, eventually

CREATED = "2030-01-01T00:00:00Z"


class Api(BaseHTTPRequestHandler):
    """`server.failing` maps a method, or a kind's plural, to the status that it gets."""

    def handle_call(self):
        plural, name, *status = [*self.path.split("?")[0].split("/here/")[1].split("/"), ""]
        objects, reply = self.server.objects.setdefault(plural, {}), {}
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        code = self.server.failing.get(self.command) or self.server.failing.get(plural)
        if code:
            self.server.failures += 1
        elif "watch=true" in self.path.lower():
            code = 504
        elif self.command == "GET":
            reply = objects.get(name) if name else {"items": list(objects.values())}
            code = 404 if reply is None else 200
        elif "status" in status:
            objects[name]["status"] = body[-1]["value"]
        elif (version := body["metadata"].get("resourceVersion")) and (
            version != objects[name]["metadata"]["resourceVersion"]
        ):
            code = 409
        else:
            body["metadata"] |= {"uid": str(uuid4()), "creationTimestamp": CREATED}
            body["metadata"]["resourceVersion"] = body["metadata"]["uid"]
            reply = objects[body["metadata"]["name"]] = body
            self.server.paths.append(self.path)
            if self.server.failing.pop("reply", None):
                return
        self.send_response(code or (201 if self.command == "POST" else 200))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_PATCH = handle_call

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        server.objects, server.failing, server.failures, server.paths = {}, {}, 0, []
        configuration = kubernetes.client.Configuration(f"http://127.0.0.1:{server.server_port}")
        server.namespace = Namespace("here", configuration, retries=1)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_anchor_that_cannot_be_read_is_not_taken_for_none(api, tmp_path):
    credentials = Credentials(*pki.issue(pki.new_ca(), Identity("f", "client", "c")))
    anchor = ConfigMapAnchor(api.namespace, "anchor")

    def ledger(folder):
        return Ledger(tmp_path / folder, anchor, Policy(), lambda: credentials)

    first = ledger("first")
    first.close()
    assert anchor.read() == first.head.data
    with pytest.raises(FedxaiError, match="ledger has gone"):
        ledger("second")
    for api.failing["GET"] in (403, 503):
        with pytest.raises(ApiError):
            ledger("second")


def test_an_anchor_write_whose_reply_is_lost_counts_but_anothers_write_does_not(api):
    first, second = (ConfigMapAnchor(api.namespace, "anchor") for _ in range(2))
    first.write(b"one")
    second.read()
    api.failing["reply"] = True
    first.write(b"two")
    first.write(b"three")
    with pytest.raises(ApiError, match="refused"):
        second.write(b"other")
    assert not api.failing and second.read() == b"three"


def test_a_training_job_is_created_with_strict_validation(api):
    api.namespace.create_training_job("one", {"epsilion": 0.5})
    assert api.paths[-1].endswith("?fieldValidation=Strict")


class TestCertificates:
    hub, client = Identity("f", "aggregator", "hub"), Identity("f", "client", "c")

    def changed(self, api, hosts=("hub", "2001:DB8::0001"), days=90, client=client):
        before = dict(api.objects.get("secrets", {}))
        renew(api.namespace, "r", {"hub": self.hub, "client": client}, hosts, days)
        return {name for name, new in api.objects["secrets"].items() if new != before.get(name)}

    def test_only_what_is_wrong_or_due_is_issued_again(self, api):
        assert self.changed(api) == {"r-ca", "hub", "client"}
        assert self.changed(api) == self.changed(api, days=260) == set()
        assert self.changed(api, days=280) == {"hub", "client"}
        assert self.changed(api, hosts=["other"]) == {"hub"}
        assert self.changed(api, ["other"], client=self.client._replace(name="d")) == {"client"}

    def test_the_key_of_the_ca_stays_in_its_secret(self, api):
        self.changed(api)
        secrets = api.objects["secrets"]
        key = secrets["r-ca"]["data"]["tls.key"]
        assert secrets["r-ca"]["immutable"] and b"PRIVATE KEY" in b64decode(key)
        assert [name for name in secrets if key in secrets[name]["data"].values()] == ["r-ca"]

    def test_a_ca_is_never_replaced(self, api):
        self.changed(api)
        api.failing["GET"] = 503
        with pytest.raises(ApiError):
            self.changed(api)
        api.failing.clear()
        old = pki.new_ca(100, datetime.now(UTC) - timedelta(days=90))
        for pair, complaint in (old, "expires on"), ((b"", b""), "needs a CA"):
            texts = (b64encode(pem).decode() for pem in pair)
            secret = {"data": dict(zip(("tls.crt", "tls.key"), texts, strict=True))}
            api.objects["secrets"]["r-ca"] = secret
            with pytest.raises(FedxaiError, match=complaint):
                self.changed(api)
            assert api.objects["secrets"]["r-ca"] is secret


@pytest.fixture
def federation(tmp_path):
    clients = {f"c{n}": {"data": {"sample": {"site": n}}} for n in range(3)}
    return LocalFederation(tmp_path, clients, {"kubernetes": {"release": "r"}})


def test_the_aggregator_outlasts_the_api_server(api, federation, monkeypatch):
    monkeypatch.setattr(Namespace, "of_pod", lambda **_: api.namespace)
    monkeypatch.setattr(trainingjobs, "_RETRY_SECONDS", 0.5)
    api.namespace.create_training_job("one", {"release": "r", "sample": True})
    api.failing["GET"] = 503
    with aggregator_thread(federation):
        eventually(lambda: api.failures > 3)
        with federation.remote() as remote:
            assert remote.jobs() == []
        api.failing.clear()
        status = eventually(lambda: api.objects["trainingjobs"]["one"].get("status"))
        assert status["job"] == "one"
        # This server refuses every watch.
        api.objects["trainingjobs"].clear()
        with federation.remote() as remote:
            eventually(lambda: remote.get("one").phase == "cancelled")
        time.sleep(3 * trainingjobs._BUSY_SECONDS)
        api.namespace.create_training_job("two", {"release": "r"})
        eventually(lambda: api.objects["trainingjobs"]["two"].get("status"))


class TestController:
    @pytest.fixture(autouse=True)
    def aggregator(self, api, federation):
        aggregator = Aggregator(load(federation.config("aggregator"), AggregatorConfig))
        self.api, self.store, self.offers = api, aggregator.store, aggregator.hub.offers
        self.controller = trainingjobs.Controller(api.namespace, "r", aggregator.jobs, self.store)
        yield
        self.store.close()

    def phases(self):
        asyncio.run(self.controller.reconcile())
        return {job.name: job.phase for job in self.store.jobs()}

    def create(self, name="one", **spec):
        self.api.namespace.create_training_job(name, {"release": "r"} | spec)
        return self.api.objects["trainingjobs"][name]

    def test_a_target_waits_for_the_catalogues_and_takes_its_columns_from_them(self):
        choice = {"target": "readmitted", "inputs": ["age (years)"], "modelName": "risk"}
        resource = self.create(**choice, filter=["admission is planned"], epsilon=1)
        self.offers |= dict.fromkeys(("c0", "c1"), sample_catalogue(0).offer)
        assert self.phases() == {} and "waiting for c2 to join" in resource["status"]["message"]
        self.offers["c2"] = self.offers["c0"]
        assert self.phases() == {"one": "queued"}
        spec = self.store.job("one").spec
        assert [column.name for column in spec.schema.inputs] == choice["inputs"]
        assert (spec.schema.kind, spec.epsilon, len(spec.filter)) == ("binary", 1, 1)

        self.create("stay", sample=True)
        self.create("again", modelName="risk")
        self.phases()
        assert self.store.job("again").spec.schema == spec.schema

    def test_a_lost_status_submits_nothing_twice(self):
        resource = self.create(sample=True)
        self.api.failing["PATCH"] = 500
        with pytest.raises(ApiError):
            self.phases()
        self.api.failing = {"events": 403}
        assert self.phases() == {"one": "queued"}
        assert resource["status"]["phase"] == "Queued"

    def test_it_cancels_only_its_own_and_only_when_they_are_known_to_be_gone(self):
        self.create(sample=True)
        self.create("other", sample=True, release="another")
        assert self.phases() == {"one": "queued"}
        self.store.submit("by-hand", self.store.job("one").spec, "operator")
        self.api.failing["GET"] = 404
        with pytest.raises(ApiError):
            self.phases()
        assert len(self.store.unfinished()) == 2
        self.api.failing.clear()
        self.api.objects["trainingjobs"].clear()
        assert self.phases() == {"one": "cancelled", "by-hand": "queued"}

    def test_made_again_it_retries_a_failure_and_adopts_a_success(self):
        self.create(sample=True)
        self.phases()
        self.store.end("one", "failed")
        self.create(sample=True)
        assert self.phases() == {"one": "failed", "one.2": "queued"}
        self.store.end("one.2", "succeeded", model=b"model")
        resource = self.create(sample=True)
        assert len(self.phases()) == 2 and resource["status"]["job"] == "one.2"
        self.create(epsilon=1)
        assert self.phases()["one.3"] == "queued"

    def test_a_job_that_a_restore_has_lost_says_so_until_it_is_back(self, monkeypatch):
        resource = self.create(sample=True)
        self.phases()
        self.store.end("one", "succeeded", model=b"model", promoted_by="first success")
        self.phases()
        assert resource["status"]["servedAs"] == ["default"]
        with monkeypatch.context() as restored:
            restored.setattr(self.store, "jobs", list)
            for _ in range(2):
                self.phases()
                assert resource["status"]["phase"] == "Failed"
                assert "has lost this job" in resource["status"]["message"]
        assert self.phases() == {"one": "succeeded"}
        assert resource["status"]["phase"] == "Succeeded"

    def test_a_name_that_clients_have_paid_under_is_not_used_again(self):
        own = Credentials(*pki.issue(pki.new_ca(), Identity("f", "client", "c0")))
        standing = Standing(Filter.of(10, 1e-6), "row")
        entry = Entry("reserve", standing, Account("one", b"terms", None))
        self.store.add_receipts("c0", [seal(entry, None, own, "ledger", time.time())])
        self.create(sample=True)
        assert self.phases() == {"one.2": "queued"}
        with pytest.raises(FedxaiError, match="have paid for a job named 'one'"):
            self.store.submit("one", self.store.job("one.2").spec, "operator")

    def test_a_bad_job_fails_by_name_and_holds_up_no_other(self):
        lost = self.create("lost", sample=True)
        lost["status"] = {"phase": "Running", "job": "lost", "message": ""}
        bad = {
            "has lost this job": lost,
            "needs spec.target": self.create("bare"),
            "maxRulez": self.create("typo", sample=True, rules={"maxRulez": 1}),
            "1 to 63": self.create("n" * 64, sample=True),
        }
        self.create(sample=True)
        assert self.phases() == {"one": "queued"}
        for complaint, resource in bad.items():
            assert resource["status"]["phase"] == "Failed"
            assert complaint in resource["status"]["message"]
