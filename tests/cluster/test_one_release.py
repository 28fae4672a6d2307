"""The life of a default install. The tests share it, and each leaves it working."""

import json
import re
import time
from hashlib import sha256

import kubernetes
import pytest
from cryptography import x509

from fedxai_core.model.file import decode_model
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Identity
from fedxai_services.kube.anchor import ConfigMapAnchor
from fedxai_services.kube.api import ApiError, Namespace
from tests.cluster.releases import SECONDS, eventually

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1800)]

CLIENT = "client-hospital-1"
FETCH = "import sys, urllib3; print(urllib3.request('GET', sys.argv[1]).data.decode())"


@pytest.fixture(scope="module")
def demo(new_release):
    release, began = new_release("demo"), time.monotonic()
    release.deploy()
    release.succeeded("demo-first")
    release.seconds = time.monotonic() - began
    return release


def test_an_install_trains_a_private_model(demo, capsys):
    with capsys.disabled():
        print(f"\nFrom helm install to a private model: {demo.seconds:.0f} s")
    assert "Succeeded" in demo.helm("test", f"--timeout={SECONDS}s")
    assert "Rule 1" in demo.fedxai("job", "model", "--rules")
    assert re.search(r"demo-first +Succeeded +\d+ +3 per row +\d", demo.kubectl("get", "tj"))
    events = demo.get("events", "--field-selector=involvedObject.name=demo-first")["items"]
    assert {"Submitted", "Started", "Succeeded"} <= {event["reason"] for event in events}
    assert "FAIL" not in demo.kubectl("exec", demo.pod(CLIENT), "--", "fedxai", "doctor")
    memory = demo.kubectl("exec", demo.pod(CLIENT), "--", "grep", "VmRSS", "/proc/1/status")
    assert int(memory.split()[1]) * 1024 < 200e6


def test_a_service_account_reaches_only_what_is_its_own(demo):
    def attempt(party, *command):
        account = f"--as=system:serviceaccount:{demo.namespace}:demo-{party}"
        return demo.kubectl(account, *command, check=False)

    anchor = "configmap/demo-anchor-hospital-1"
    for command in (
        ("get", "secret/demo-ca"),
        ("get", f"secret/demo-{CLIENT}-tls"),
        ("get", "secrets"),
        ("get", anchor),
        ("exec", demo.pod(CLIENT), "--", "true"),
        ("run", "other", "--image=none", "--dry-run=server"),
    ):
        assert "cannot" in attempt("aggregator", *command), command
    assert "demo-first" in attempt("aggregator", "get", "trainingjobs")
    assert "DATA" in attempt(CLIENT, "get", anchor)
    assert "cannot" in attempt("client-hospital-2", "get", anchor)
    assert "cannot" in attempt(CLIENT, "create", "configmap", "other")


def test_a_training_job_spends_once_however_often_it_is_applied(demo):
    before = demo.budgets()
    demo.train("twice", epsilon=1)
    assert "unchanged" in demo.train("twice", epsilon=1)
    demo.succeeded("twice")
    after = demo.budgets()
    assert all(after[name] > before[name] for name in before)
    assert "new name" in demo.train("twice", check=False, epsilon=2)
    assert "not both" in demo.train("both", check=False, epsilon=1, exact=True)
    demo.kubectl("delete", "trainingjob", "twice")
    demo.train("twice", epsilon=1)
    assert demo.succeeded("twice")["adopted"]
    assert demo.budgets() == after


def test_private_fedavg_outlasts_the_aggregator_and_then_a_client(demo):
    demo.train("network", method="fedavg", epsilon=2, network={"rounds": 250, "localSteps": 2})
    rounds = 0
    for party in ("aggregator", CLIENT):
        assert demo.reached("network", rounds + 15)["phase"] == "Running"
        demo.kubectl("delete", "pod", demo.pod(party))
        rounds = demo.status("network")["rounds"]
    demo.succeeded("network")
    assert '"job resumed"' in demo.log("aggregator")
    assert re.search('"network".*"job accepted"', demo.log(CLIENT))
    model = decode_model(demo.fedxai("job", "model", "network").encode())
    assert model.privacy.epsilon == 2


def test_deleting_a_training_job_cancels_it(demo):
    demo.train("endless", method="fedavg", epsilon=1, network={"rounds": 5000})
    assert demo.reached("endless", 1)["phase"] == "Running"
    demo.kubectl("delete", "trainingjob", "endless")
    eventually(lambda: "cancelled" in demo.fedxai("job", "status", "endless"))


def test_certificates_are_renewed_without_a_restart(demo):
    processes, untouched = demo.processes(), demo.secret("client-hospital-2-tls", "tls.crt")
    ca = pki.Pair(demo.secret("ca", "tls.crt"), demo.secret("ca", "tls.key"))
    parties = {"aggregator": "aggregator", CLIENT: "hospital-1"}

    def expiry_in_use(party):
        url = "http://localhost:9090/metrics"
        page = demo.kubectl("exec", demo.pod(party), "--", "python", "-c", FETCH, url)
        pattern = f'^fedxai_certificate_expiry_timestamp_seconds.*"{parties[party]}".* (.+)$'
        return float(re.search(pattern, page, re.MULTILINE)[1])

    def taken_up(party):
        certificate = x509.load_pem_x509_certificate(demo.secret(f"{party}-tls", "tls.crt"))
        expiry = certificate.not_valid_after_utc.timestamp()
        eventually(lambda: expiry_in_use(party) == expiry)
        return (expiry - time.time()) / 86_400

    for party, name in parties.items():
        role = party.split("-")[0]
        hosts = ["demo-aggregator"] if role == "aggregator" else []
        pair = pki.issue(ca, Identity("fedxai", role, name), hosts, days=1)
        patch = {"stringData": {"tls.crt": pair.public.decode(), "tls.key": pair.key.decode()}}
        demo.kubectl("patch", "secret", f"demo-{party}-tls", "-p", json.dumps(patch))
    assert max(map(taken_up, parties)) < 1
    demo.run_cron_job("certificates", "renewal")
    assert min(map(taken_up, parties)) > 89
    assert demo.secret("client-hospital-2-tls", "tls.crt") == untouched
    demo.train("renewed", epsilon=1)
    demo.succeeded("renewed")
    assert demo.processes() == processes


def test_serve_follows_scheduled_retraining(demo):
    retraining = {"schedule": "0 0 29 2 *", "spec": {"epsilon": 1}}
    demo.deploy(serve={"enabled": True}, retraining=retraining)

    def served():
        command = "python", "-c", FETCH, "http://localhost:8080/model"
        return json.loads(demo.kubectl("exec", "deploy/demo-serve", "--", *command))["model"]

    def digest(*job):
        return sha256(demo.fedxai("job", "model", *job).encode()).hexdigest()

    assert served() == digest()
    demo.run_cron_job("retraining", "scheduled")
    assert demo.succeeded("scheduled")["epsilon"] == "1 per row"
    latest = digest("scheduled")
    eventually(lambda: served() == latest)


def test_upgrade_rollback_and_reinstall_keep_the_ca_the_models_and_the_budget(demo):
    def state():
        ledger = demo.kubectl("exec", demo.pod(CLIENT), "--", "fedxai", "ledger", "show")
        model = demo.fedxai("job", "model", "demo-first")
        anchor = demo.get("configmap", "demo-anchor-hospital-2")["binaryData"]
        return demo.secret("ca", "tls.crt"), model, demo.budgets(), ledger, anchor

    before, processes = state(), demo.processes()
    assert min(before[2].values()) > 0.1
    demo.deploy(clientDefaults={"policy": {"rowFloor": 20}})
    assert demo.processes() != processes
    assert state() == before
    demo.helm("rollback", "1", "--wait", f"--timeout={SECONDS}s")
    assert state() == before
    demo.helm("uninstall", "--wait", "--cascade=foreground", f"--timeout={SECONDS}s")
    assert demo.processes() == set()
    demo.deploy()
    assert demo.succeeded("demo-first")["adopted"]
    assert state() == before


def test_a_client_whose_volume_is_lost_refuses_until_its_anchor_is_deleted(demo):
    pod = demo.pod(CLIENT)
    demo.kubectl("scale", f"statefulset/demo-{CLIENT}", "--replicas=0")
    demo.kubectl("delete", "pvc", f"state-{pod}")
    demo.kubectl("scale", f"statefulset/demo-{CLIENT}", "--replicas=1")
    eventually(lambda: "ledger has gone" in demo.log(CLIENT))
    demo.kubectl("delete", "configmap/demo-anchor-hospital-1", f"pod/{pod}")
    eventually(lambda: '"joined"' in demo.log(CLIENT))
    assert demo.budgets()["hospital-1"] == 0


def test_an_anchor_is_not_written_over_what_another_has_written(demo):
    configuration = kubernetes.client.Configuration()
    kubernetes.config.load_kube_config(client_configuration=configuration)
    namespace = Namespace(demo.namespace, configuration)
    first, second = (ConfigMapAnchor(namespace, "contested") for _ in range(2))
    first.write(b"one")
    assert second.read() == b"one"
    first.write(b"two")
    with pytest.raises(ApiError, match="modified"):
        second.write(b"other")
    assert second.read() == b"two"
