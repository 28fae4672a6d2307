"""A coordinator and three organisations, set up with `fedxai init` and `fedxai join`. Each has a
namespace, a CA and a release of its own, and the organisations have real rows on their volumes."""

import re

import numpy as np
import pytest

from fedxai_core.model.file import decode_model
from tests.cluster.releases import FEDXAI, IMAGE, SECONDS, eventually, run

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1800)]

NAMES = ("north", "south", "west")


def install(release, folder, *flags):
    release.deploy("-f", folder / "values.yaml", "-f", folder / "roster.yaml", *flags, wait=False)


def give_ca(release, folder):
    files = "--cert", folder / "ca/ca.crt", "--key", folder / "ca/ca.key"
    release.kubectl("create", "secret", "tls", "fedxai-ca", *files)


def fill_volume(release, file):
    container = {"image": IMAGE, "command": ["sleep", "infinity"]}
    release.start_pod("loader", container, {"rows": release.claim("fedxai-rows")})
    release.inside("loader", "sh", "-c", f"cat >/rows/{file.name}", stdin=file.read_text())
    release.kubectl("delete", "pod", "loader", "--wait=false")


def test_training_jobs_predict_as_well_as_simulate(new_release, data_dir, tmp_path):
    header, *lines = (data_dir / "paper/california.csv").read_text().splitlines()
    target, unseen = header.split(",")[-1], np.loadtxt(lines[3::4], delimiter=",")
    files = {name: tmp_path / f"{name}.csv" for name in NAMES}
    hub, sites = new_release("fedxai"), {name: new_release("fedxai") for name in NAMES}
    address = "--aggregator", f"fedxai-aggregator.{hub.namespace}.svc:8443"

    run(*FEDXAI, "init", "homes", *address, "--helm", "--dir", tmp_path / "hub")
    give_ca(hub, tmp_path / "hub")
    for number, (name, file) in enumerate(files.items()):
        file.write_text("\n".join([header, *lines[number::4], ""]))
        data = "--data", file, "--each-row-is-a-person", *["--allow-exact"] * (name != "west")
        run(*FEDXAI, "join", "homes", name, *address, *data, "--helm", "--dir", tmp_path / name)
        fill_volume(sites[name], file)
    # The cluster has no load balancer. Its first roster lists the coordinator alone.
    install(hub, tmp_path / "hub", "--set=aggregator.service.type=ClusterIP")
    requests = (tmp_path / name / f"{name}.request.json" for name in NAMES)
    added = run(*FEDXAI, "roster", "add", *requests, "--dir", tmp_path / "hub")
    agreed = "--fingerprint", re.search(r"Fingerprint +(\S+)", added)[1]
    for name, site in sites.items():
        roster = tmp_path / "hub/homes.roster.json"
        run(*FEDXAI, "roster", "accept", roster, *agreed, "--dir", tmp_path / name)
        ca = (f"--set-file={file}={tmp_path / name / 'ca' / file}" for file in ("ca.crt", "ca.key"))
        install(site, tmp_path / name, *ca)

    north = sites["north"]
    doctor = north.pod("client-north"), "fedxai", "doctor"
    eventually(lambda: "CA is not on the aggregator's roster" in north.inside(*doctor, check=False))
    aggregator = hub.processes()
    install(hub, tmp_path / "hub", "--set=aggregator.service.type=ClusterIP")
    assert hub.get("trainingjobs")["items"] == []
    assert "Succeeded" in north.helm("test", f"--timeout={SECONDS}s")
    eventually(lambda: hub.log("aggregator").count("client joined") >= len(NAMES))
    assert hub.processes() == aggregator
    assert north.secret("client-north-tls", "ca.crt") == (tmp_path / "north/ca/ca.crt").read_bytes()

    def error(model):
        return np.mean((decode_model(model.encode()).predict(unseen[:, :-1]) - unseen[:, -1]) ** 2)

    def errors(name, *flags):
        model = hub.fedxai("job", "model", hub.succeeded(name)["job"])
        run(*FEDXAI, "simulate", *files.values(), "--out", tmp_path / name, *flags)
        return error(model), error((tmp_path / name / "model.json").read_text())

    hub.train("private", target=target)
    in_pods, simulated = errors("private")
    # Two draws of the noise.
    assert in_pods < 1.5 * simulated
    assert hub.status("private")["clients"] == list(NAMES)

    hub.train("exact", exact=True, holdout=0)
    refused = hub.reached("exact")
    assert refused["phase"] == "Failed"
    assert "west refused: it does not allow exact sums" in refused["message"]

    values = tmp_path / "west/values.yaml"
    values.write_text(values.read_text().replace("allowExact: false", "allowExact: true"))
    install(sites["west"], tmp_path / "west")
    eventually(lambda: "policy reloaded" in sites["west"].log("client-west"))
    assert sites["west"].secret("ca", "tls.crt") == (tmp_path / "west/ca/ca.crt").read_bytes()
    hub.kubectl("delete", "trainingjob", "exact")
    hub.train("exact", exact=True, holdout=0)
    in_pods, simulated = errors("exact", "--exact", "--holdout=0")
    assert in_pods == pytest.approx(simulated, rel=0.01)
    (tmp_path / "audit").mkdir()
    assert "exact.2" in hub.audit(tmp_path / "audit", *sites.values())
