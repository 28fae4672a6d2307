"""The life of a default install. The tests share it, and each leaves it working."""

import json
import re
import shlex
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
from tests.cluster.releases import CHART, FEDXAI, IMAGE, SECONDS, eventually, run

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1800)]

CLIENT = "client-hospital-1"
NEVER = "0 0 29 2 *"


@pytest.fixture(scope="module")
def demo(new_release):
    release, began = new_release("demo"), time.monotonic()
    release.deploy()
    release.succeeded("demo-first")
    release.seconds = time.monotonic() - began
    return release


def namespace_of(release):
    configuration = kubernetes.client.Configuration()
    kubernetes.config.load_kube_config(client_configuration=configuration)
    return Namespace(release.namespace, configuration)


def stop(release, party):
    release.kubectl("scale", f"statefulset/demo-{party}", "--replicas=0")
    eventually(lambda: not release.pods(f"fedxai.io/party={party}"))


def start(release, party, saying="started"):
    release.kubectl("scale", f"statefulset/demo-{party}", "--replicas=1")
    eventually(lambda: saying in release.log(party))


def test_an_install_trains_a_private_model(demo, capsys):
    with capsys.disabled():
        print(f"\nFrom helm install to a private model: {demo.seconds:.0f} s")
    assert "Succeeded" in demo.helm("test", f"--timeout={SECONDS}s")
    assert "Rule 1" in demo.fedxai("job", "model", "--rules")
    listed = r"demo-first +Succeeded +\d+ +3 per row +RMSE [\d.]+ ± [\d.]+ +default"
    assert re.search(listed, demo.kubectl("get", "tj"))
    events = demo.get("events", "--field-selector=involvedObject.name=demo-first")["items"]
    assert {"Submitted", "Started", "Succeeded"} <= {event["reason"] for event in events}
    assert "FAIL" not in demo.kubectl("exec", demo.pod(CLIENT), "--", "fedxai", "doctor")
    memory = demo.kubectl("exec", demo.pod(CLIENT), "--", "grep", "VmRSS", "/proc/1/status")
    assert int(memory.split()[1]) * 1024 < 200e6


def test_the_operators_pod_describes_the_rows_and_no_model_changes(demo):
    model = demo.fedxai("job", "model")
    assert "age (years)" in demo.fedxai("job", "describe")
    assert demo.fedxai("job", "model") == model


def test_the_image_holds_no_plotting_shap_or_package_manager(demo):
    script = (
        "import importlib.util as i, shutil, fedxai;"
        "print([n for n in ('matplotlib', 'shap', 'pip', 'ensurepip') if i.find_spec(n)]"
        " + [n for n in ('apt', 'apt-get', 'dpkg', 'pip') if shutil.which(n)])"
    )
    assert demo.inside(demo.pod(CLIENT), "python", "-c", script) == "[]\n"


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
    with pytest.raises(ApiError, match="unknown field"):
        namespace_of(demo).create_training_job("misspelt", {"release": "demo", "epsilion": 0.5})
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
        page = demo.fetch(demo.pod(party), 9090, "metrics")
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


def test_serve_follows_what_is_promoted_and_outlasts_the_aggregator(demo):
    retraining = {"schedule": NEVER, "spec": {"epsilon": 1, "promote": "Always"}}
    demo.deploy(serve={"enabled": True}, retraining=retraining)

    def served():
        return json.loads(demo.fetch(demo.pod("serve"), 8080, "model"))["model"]

    def digest(job):
        return sha256(demo.fedxai("job", "model", job).encode()).hexdigest()

    first = digest("demo-first")
    assert served() == first
    demo.run_cron_job("retraining", "scheduled")
    assert demo.succeeded("scheduled")["epsilon"] == "1 per row"
    latest = digest("scheduled")
    eventually(lambda: served() == latest)
    demo.fedxai("job", "withdraw")
    eventually(lambda: served() == first and "servedAs" not in demo.status("scheduled"))

    stop(demo, "aggregator")
    demo.kubectl("delete", "pod", demo.pod("serve"))
    eventually(lambda: demo.pods("app.kubernetes.io/component=serve"))
    demo.ready(demo.pod("serve"))
    assert served() == first
    start(demo, "aggregator")


def test_a_policy_is_taken_up_without_a_restart_and_an_auditor_sees_it(demo, tmp_path):
    processes = demo.processes()
    demo.deploy(clientDefaults={"policy": {"epsilon": 12}})
    for number in (1, 2, 3):
        eventually(lambda n=number: "policy reloaded" in demo.log(f"client-hospital-{n}"))
    assert demo.processes() == processes
    manual = (CHART.parents[1] / "docs/audit.md").read_text().partition("From a Helm release")[2]
    shell = f"""cd {tmp_path}
        kubectl() {{ command kubectl -n {demo.namespace} "$@"; }}
        fedxai() {{ {shlex.join(FEDXAI)} "$@"; }}"""
    verdict = run("bash", "-ec", shell + re.search("```sh(.*?)```", manual, re.DOTALL)[1])
    assert "demo-first" in verdict and "policy" in verdict


def test_upgrade_rollback_and_reinstall_keep_the_ca_the_models_and_the_budget(demo):
    def state():
        ledger = json.loads(demo.inside(demo.pod(CLIENT), "fedxai", "ledger", "show", "--json"))
        jobs = [job["job"] for job in ledger["jobs"]]
        model = demo.fedxai("job", "model", "demo-first")
        return ledger["epsilonSpent"], jobs, demo.secret("ca", "tls.crt"), model

    before, processes = state(), demo.processes()
    assert before[0] > 3
    demo.deploy(aggregator={"settings": {"graceSeconds": 50}})
    assert demo.processes() != processes
    assert state() == before
    demo.helm("rollback", "1", "--wait", f"--timeout={SECONDS}s")
    assert state() == before
    demo.helm("uninstall", "--wait", "--cascade=foreground", f"--timeout={SECONDS}s")
    assert demo.processes() == set()
    demo.deploy()
    assert demo.succeeded("demo-first")["adopted"]
    assert state() == before


def test_lost_volumes_are_restored_from_scheduled_backups(demo):
    backup = {"backup": {"schedule": NEVER, "claim": "safe"}}
    safe = demo.claim("safe")
    demo.deploy(aggregator=backup, clientDefaults=backup)
    demo.start_pod("shelf", {"image": IMAGE, "command": ["sleep", "infinity"]}, {"safe": safe})
    for party in ("aggregator", CLIENT):
        demo.kubectl("create", "job", f"{party}-now", f"--from=cronjob/demo-{party}-backup")
    eventually(lambda: "-now" not in demo.kubectl("get", "jobs"))
    demo.train("later", epsilon=1)
    demo.succeeded("later")
    budgets = demo.budgets()

    def restore(party):
        copy = demo.inside("shelf", "sh", "-c", f"cat /safe/demo-{party}/*.db", stdin=b"")
        demo.inside(demo.pod(party), "fedxai", "restore", "-", stdin=copy)

    stop(demo, CLIENT)
    demo.kubectl("delete", "pvc", f"state-{demo.pod(CLIENT)}")
    start(demo, CLIENT, "ledger has gone")
    assert " 0/1 " in demo.kubectl("get", "pod", demo.pod(CLIENT))
    restore(CLIENT)
    demo.ready(demo.pod(CLIENT))
    assert demo.budgets() == budgets

    restore("aggregator")
    demo.kubectl("delete", "pod", demo.pod("aggregator"))
    eventually(lambda: "has lost this job" in demo.status("later")["message"])
    assert demo.status("demo-first")["phase"] == "Succeeded"
    eventually(lambda: demo.log("aggregator").count("client joined") >= 3)
    demo.kubectl("delete", "trainingjob", "later")
    demo.train("later", epsilon=1)
    assert demo.succeeded("later")["job"] == "later.2"


def test_an_anchor_is_not_written_over_what_another_has_written(demo):
    first, second = (ConfigMapAnchor(namespace_of(demo), "contested") for _ in range(2))
    first.write(b"one")
    assert second.read() == b"one"
    first.write(b"two")
    with pytest.raises(ApiError, match="modified"):
        second.write(b"other")
    assert second.read() == b"two"
