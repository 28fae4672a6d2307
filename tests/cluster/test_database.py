"""A release that moves its state to PostgreSQL, where two aggregators take turns. One client
reads its rows from that server too, and the certificates are the owner's own."""

import json
import secrets
import time

import msgspec
import pytest

from fedxai_core.tables.sample import sample_catalogue, sample_csv
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Identity
from tests.cluster.releases import IMAGE, SECONDS, eventually

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1800)]

NAMES = ("north", "south", "west")
# A job lasts a few seconds. With this it is slow enough to be interrupted at will.
BRAKE = """CREATE FUNCTION brake() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_sleep(seconds) FROM pace; RETURN NEW; END';
CREATE TABLE pace AS SELECT 0 AS seconds;
CREATE TRIGGER brake BEFORE INSERT ON journal FOR EACH ROW EXECUTE FUNCTION brake();"""
# The pods share their processes, since a container's first one cannot be stopped from inside.
SHARING = {"spec": {"template": {"spec": {"shareProcessNamespace": True}}}}
SIGNAL = """import os, pathlib, signal, sys
files = pathlib.Path("/proc").glob("[0-9]*/cmdline")
(file,) = (f for f in files if f.read_bytes().endswith(b"/fedxai\\0aggregator\\0"))
os.kill(int(file.parent.name), signal.Signals[sys.argv[1]])"""


def sql(release, statements, user="hub"):
    command = "psql", "--username", user, "--set=ON_ERROR_STOP=1", "--tuples-only", "--quiet"
    return release.inside("postgres", *command, stdin=statements).strip()


def put_secret(release, name, **files):
    release.apply("v1", "Secret", name, stringData=files)


def start_postgres(release):
    """With a user for the aggregator, who owns its database and no more, and one for a client."""
    probe = {"exec": {"command": ["pg_isready"]}, "periodSeconds": 1, "timeoutSeconds": 30}
    container = {
        "image": f"{IMAGE}-postgres",
        "startupProbe": probe | {"failureThreshold": SECONDS},
        "resources": {"requests": {"cpu": "100m"}},
    }
    release.start_pod("postgres", container, {"data": {"emptyDir": {}}})
    release.kubectl("expose", "pod", "postgres", "--port=5432")
    passwords = {user: secrets.token_hex(8) for user in ("hub", "ward")}
    for user, password in passwords.items():
        create = f"CREATE USER {user} PASSWORD '{password}';\nCREATE DATABASE {user} OWNER {user};"
        sql(release, create, "postgres")
    put_secret(release, "state", url=f"postgresql://hub:{passwords['hub']}@postgres/hub")
    put_secret(release, "login", password=passwords["ward"])
    header, rows = sample_csv(2, 3).split("\n", 1)
    columns = ", ".join(f'"{name}" text' for name in header.split(","))
    sql(release, f"CREATE TABLE stays ({columns});\n\\copy stays FROM STDIN CSV\n{rows}", "ward")


def issue_certificates(release):
    ca = pki.new_ca()
    parties = {"aggregator": "aggregator", "operator": "operator"}
    for party, name in (parties | {f"client-{name}": name for name in NAMES}).items():
        hosts = ["hub-aggregator"] * (party == "aggregator")
        pair = pki.issue(ca, Identity("fedxai", party.split("-")[0], name), hosts)
        files = {"tls.crt": pair.public, "tls.key": pair.key, "ca.crt": ca.public}
        put_secret(release, f"hub-{party}-tls", **{key: v.decode() for key, v in files.items()})


def values():
    catalogue = msgspec.to_builtins(sample_catalogue(2, 3, of_csv=True))
    database = {
        "url": "postgresql://ward@postgres/ward",
        "password": {"secret": "login"},
        "query": "SELECT * FROM stays",
        "eachRowIsFromOnePerson": True,
    }
    sources = [{"sample": {"site": site, "sites": 3}} for site in (0, 1)]
    sources.append({"database": database, "catalogue": catalogue})
    return {
        "clients": [{"name": n, "data": data} for n, data in zip(NAMES, sources, strict=True)],
        "clientDefaults": {"policy": {"allowExact": True}},
        "certificates": {"mode": "existing"},
    }


@pytest.fixture(scope="module")
def hub(new_release):
    """`right` is the model of an undisturbed exact job, which ran before the move."""
    hub = new_release("hub")
    start_postgres(hub)
    issue_certificates(hub)
    hub.deploy(**values())
    hub.train("on-disk", sample=True, exact=True)
    hub.succeeded("on-disk")
    hub.right = hub.fedxai("job", "model", "on-disk")

    backup = hub.inside(hub.pod("aggregator"), "fedxai", "backup", "-", stdin=b"")
    hub.deploy(aggregator={"database": {"secret": "state"}}, **values())
    hub.inside("deploy/hub-aggregator", "fedxai", "restore", "-", stdin=backup)
    hub.kubectl("patch", "deploy/hub-aggregator", "-p", json.dumps(SHARING))
    hub.kubectl("rollout", "status", "deploy/hub-aggregator", f"--timeout={SECONDS}s")
    sql(hub, BRAKE)
    return hub


def leader(hub):
    """Once both replicas are ready."""

    def settled():
        pods = hub.pods("fedxai.io/party=aggregator")
        ready = [p for p in pods if p["status"]["containerStatuses"][0]["ready"]]
        return len(pods) == len(ready) == 2 and [pod["metadata"]["name"] for pod in pods]

    def leads(pod):
        return "\nfedxai_aggregator_leading 1" in hub.fetch(pod, 9090, "metrics")

    return eventually(lambda: next(filter(leads, eventually(settled)), None))


def interrupt(hub, name, fault):
    """Runs the job `name`, with `fault` in its midst. Returns the seconds until its next sum."""

    def rounds():
        return int(sql(hub, f"SELECT coalesce(max(rounds), 0) FROM jobs WHERE name = '{name}'"))

    sql(hub, "UPDATE pace SET seconds = 3")
    hub.train(name, exact=True)
    eventually(lambda: rounds() >= 2)
    fault()
    began = time.monotonic()
    sql(hub, "UPDATE pace SET seconds = 0")
    before = rounds()
    assert hub.status(name)["phase"] == "Running"
    eventually(lambda: rounds() > before + 1)
    seconds = time.monotonic() - began
    hub.succeeded(name)
    assert hub.fedxai("job", "model", name) == hub.right
    return seconds


def test_the_state_has_moved_whole(hub):
    leader(hub)
    eventually(lambda: hub.status("on-disk").get("servedAs") == ["default"])
    assert hub.fedxai("job", "model", "on-disk") == hub.right
    assert hub.status("on-disk")["clients"] == list(NAMES)
    assert "Succeeded" in hub.helm("test", f"--timeout={SECONDS}s")


@pytest.mark.parametrize("signal", ["SIGKILL", "SIGSTOP"])
def test_a_job_outlasts_its_leader(hub, signal, capsys):
    pod = leader(hub)

    def send(signal):
        # The end of the container may cut the command short.
        hub.inside(pod, "python", "-c", SIGNAL, signal, check=signal != "SIGKILL")

    seconds = interrupt(hub, signal.lower(), lambda: send(signal))
    with capsys.disabled():
        print(f"\nFrom {signal} to the next sum: {seconds:.0f} s")
    if signal == "SIGSTOP":
        send("SIGCONT")
        eventually(lambda: "without the database" in hub.kubectl("logs", pod))
    assert leader(hub) != pod


def test_a_job_outlasts_a_restart_of_the_database_and_the_log_verifies(hub, tmp_path):
    def restarts():
        (status,) = hub.get("pod", "postgres")["status"]["containerStatuses"]
        return status["ready"] and status["restartCount"]

    def restart():
        hub.inside("postgres", "pg_ctl", "stop", "--mode=immediate", "--no-wait", check=False)
        eventually(restarts)

    leader(hub)
    sql(hub, "UPDATE pace SET seconds = 3")
    hub.train("restart", exact=True)
    assert hub.reached("restart", 2)["phase"] == "Running"
    restart()
    sql(hub, "UPDATE pace SET seconds = 0")
    hub.succeeded("restart")
    assert hub.fedxai("job", "model", "restart") == hub.right
    verdict = hub.audit(tmp_path)
    assert "on-disk" in verdict and "restart" in verdict
