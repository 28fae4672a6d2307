"""Real data on the clients' own volumes."""

import json
import sys

import numpy as np
import pytest

from fedxai_core.model.file import decode_model
from tests.cluster.releases import IMAGE, SECONDS, run

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1800)]

NAMES = ("north", "south", "west")
FEDXAI = sys.executable, "-m", "fedxai_services"


def fill_volumes(release, files):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    for name in files:
        release.apply("v1", "PersistentVolumeClaim", name, spec=claim)
    container = {
        "name": "loader",
        "image": IMAGE,
        "command": ["sleep", "infinity"],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in files],
    }
    profile = {"type": "RuntimeDefault"}
    pod = {
        "securityContext": {"runAsNonRoot": True, "fsGroup": 65532, "seccompProfile": profile},
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in files],
    }
    release.apply("v1", "Pod", "loader", spec=pod)
    release.kubectl("wait", "pod/loader", "--for=condition=Ready", f"--timeout={SECONDS}s")
    for name, path in files.items():
        write = "sh", "-c", f"cat >/{name}/rows.csv"
        release.kubectl("exec", "-i", "loader", "--", *write, stdin=path.read_text())
    release.kubectl("delete", "pod", "loader")


def test_training_jobs_predict_as_well_as_simulate(new_release, data_dir, tmp_path):
    header, *lines = (data_dir / "paper/california.csv").read_text().splitlines()
    files = {name: tmp_path / f"{name}.csv" for name in NAMES}
    for number, path in enumerate(files.values()):
        path.write_text("\n".join([header, *lines[number::4], ""]))
    unseen = np.loadtxt(lines[3::4], delimiter=",")
    schema = json.loads(run(*FEDXAI, "data", "check", files["north"], "--json"))["schema"]
    release = new_release("homes")
    fill_volumes(release, files)

    def deploy(*allowing):
        clients = [
            {"name": n, "data": {"claim": n, "file": "rows.csv"}}
            | ({"policy": {"allowExact": True}} if n in allowing else {})
            for n in NAMES
        ]
        release.deploy(clients=clients)

    def error(model):
        return np.mean((decode_model(model.encode()).predict(unseen[:, :-1]) - unseen[:, -1]) ** 2)

    def errors(name, *flags):
        model = release.fedxai("job", "model", release.succeeded(name)["job"])
        run(*FEDXAI, "simulate", *files.values(), "--out", tmp_path / name, *flags)
        return error(model), error((tmp_path / name / "model.json").read_text())

    deploy("north", "south")
    assert release.get("trainingjobs")["items"] == []
    release.train("private", epsilon=3, schema=schema)
    in_pods, simulated = errors("private")
    # Two draws of the noise.
    assert in_pods < 1.25 * simulated

    release.train("exact", exact=True, holdout=0)
    refused = release.reached("exact")
    assert refused["phase"] == "Failed"
    assert "west refused: it does not allow exact sums" in refused["message"]

    deploy(*NAMES)
    release.kubectl("delete", "trainingjob", "exact")
    release.train("exact", exact=True, holdout=0)
    in_pods, simulated = errors("exact", "--exact", "--holdout=0")
    assert in_pods == pytest.approx(simulated, rel=0.01)
