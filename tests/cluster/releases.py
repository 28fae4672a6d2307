"""Helm releases in a real cluster, driven with the commands that a user would type."""

import json
import os
import subprocess
import sys
import time
from base64 import b64decode
from pathlib import Path

CHART = Path(__file__).parents[2] / "charts/fedxai"
IMAGE = os.environ.get("FEDXAI_IMAGE", "fedxai:test")
SECONDS = 300
FEDXAI = sys.executable, "-m", "fedxai_services"
HARDENED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def run(*command, stdin="", check=True):
    """Its output is bytes if `stdin` is."""
    command, text = list(map(str, command)), isinstance(stdin, str)
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=text, timeout=SECONDS + 60
    )
    assert not (check and done.returncode), f"{' '.join(command)}\n{done.stdout}{done.stderr}"
    return done.stdout if check else done.stdout + done.stderr


def eventually(condition):
    deadline = time.monotonic() + SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.5)
    return result


class Release:
    def __init__(self, name, namespace):
        self.name, self.namespace = name, namespace

    def kubectl(self, *arguments, **options):
        return run("kubectl", "-n", self.namespace, *arguments, **options)

    def helm(self, verb, *arguments, **options):
        return run("helm", "-n", self.namespace, verb, self.name, *arguments, **options)

    def deploy(self, *flags, wait=True, **values):
        repository, _, tag = IMAGE.rpartition(":")
        values = json.dumps(values | {"image": {"repository": repository, "tag": tag}})
        flags += ("--wait", f"--timeout={SECONDS}s") if wait else ()
        return self.helm("upgrade", CHART, "--install", *flags, "-f", "-", stdin=values)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "-o", "json"))

    def apply(self, version, kind, name, check=True, **fields):
        metadata = {"name": name, "labels": {"test": name}}
        document = {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
        return self.kubectl("apply", "-f", "-", stdin=json.dumps(document), check=check)

    def secret(self, name, key):
        return b64decode(self.get("secret", f"{self.name}-{name}")["data"][key])

    def pod(self, party):
        return f"{self.name}-{party}-0"

    def log(self, party):
        return self.kubectl("logs", self.pod(party), check=False)

    def pods(self, label="fedxai.io/party"):
        return self.get("pods", "-l", label)["items"]

    def processes(self):
        """Changes whenever the aggregator or a client restarts."""
        return {pod["status"]["containerStatuses"][0]["containerID"] for pod in self.pods()}

    def ready(self, pod):
        self.kubectl("wait", f"pod/{pod}", "--for=condition=Ready", f"--timeout={SECONDS}s")

    def start_pod(self, name, container, volumes):
        """Of one container, with each of `volumes` mounted under its name."""
        mounts = [{"name": key, "mountPath": f"/{key}"} for key in volumes]
        security = {"runAsNonRoot": True, "fsGroup": 65532, "fsGroupChangePolicy": "OnRootMismatch"}
        spec = {
            "securityContext": security | {"seccompProfile": {"type": "RuntimeDefault"}},
            "terminationGracePeriodSeconds": 1,
            "containers": [
                container | {"name": name, "securityContext": HARDENED, "volumeMounts": mounts}
            ],
            "volumes": [{"name": key, **volume} for key, volume in volumes.items()],
        }
        self.apply("v1", "Pod", name, spec=spec)
        self.ready(name)

    def claim(self, name):
        """Makes a volume claim, and returns it as a pod's volume."""
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        self.apply("v1", "PersistentVolumeClaim", name, spec=spec)
        return {"persistentVolumeClaim": {"claimName": name}}

    def inside(self, pod, *command, **options):
        return self.kubectl("exec", "-i", pod, "--", *command, **options)

    def fetch(self, pod, port, path):
        script = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
        return self.inside(pod, "python", "-c", script, f"http://localhost:{port}/{path}")

    def fedxai(self, *arguments, **options):
        return self.inside(f"deploy/{self.name}-operator", "fedxai", *arguments, **options)

    def budgets(self):
        clients = json.loads(self.fedxai("job", "clients", "--json"))
        return {client["name"]: client["budget"]["shareUsed"] for client in clients}

    def audit(self, folder, *sites):
        """What `fedxai audit verify` prints, by the steps of docs/audit.md. `sites` are the
        releases that have the clients, if this one has not."""
        for release in sites or [self]:
            for pod in release.pods("app.kubernetes.io/component=client"):
                name = pod["metadata"]["name"]
                head = release.inside(name, "fedxai", "ledger", "export", "--out", "-", stdin=b"")
                (folder / f"{name}.head").write_bytes(head)
        bundle, roster = folder / "log.bundle", folder / "roster.yaml"
        bundle.write_bytes(self.fedxai("audit", "export", "--out", "-", stdin=b""))
        roster.write_text(self.get("configmap", f"{self.name}-roster")["data"]["roster.yaml"])
        (folder / "ca.crt").write_bytes(self.secret("operator-tls", "ca.crt"))
        return run(*FEDXAI, "audit", "verify", bundle, "--roster", roster, "--head", folder)

    def train(self, name, check=True, **spec):
        spec["release"] = self.name
        return self.apply("fedxai.io/v1alpha1", "TrainingJob", name, check, spec=spec)

    def status(self, name):
        return self.get("trainingjob", name)["status"]

    def reached(self, name, rounds=float("inf")):
        """The job's status once it has done so many rounds, or has ended."""

        def look():
            status = self.status(name)
            ended = status["phase"] in ("Succeeded", "Failed", "Cancelled")
            return (ended or status.get("rounds", 0) >= rounds) and status

        return eventually(look)

    def succeeded(self, name):
        status = self.reached(name)
        assert status["phase"] == "Succeeded", status
        return status

    def run_cron_job(self, cron_job, name):
        self.kubectl("create", "job", name, f"--from=cronjob/{self.name}-{cron_job}")
        self.kubectl("wait", f"job/{name}", "--for=condition=Complete", f"--timeout={SECONDS}s")

    def describe(self):
        """What one needs to understand a failure."""
        logs = "logs", "-l", "app.kubernetes.io/name=fedxai", "--prefix", "--all-containers"
        commands = ("get", "pods,trainingjobs"), ("events", "--types=Warning"), logs
        return "\n".join(self.kubectl(*command, check=False) for command in commands)
