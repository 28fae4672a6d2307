"""An aggregator's release with existing Secrets, and a clients' release with a CA of its own."""

import pytest

from fedxai_core.tables.sample import sample_csv
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Identity
from tests.cluster.releases import SECONDS, eventually

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1800)]

NAMES = ("north", "south", "west")


def put_secret(release, name, files):
    release.apply("v1", "Secret", name, stringData={k: v.decode() for k, v in files.items()})


def test_two_namespaces_with_different_cas_form_one_federation(new_release):
    hub, site = new_release("hub"), new_release("site")
    host = f"hub-aggregator.{hub.namespace}.svc"
    hub_ca, site_ca = pki.new_ca(), pki.new_ca()
    for role, hosts in ("aggregator", ["hub-aggregator", host]), ("operator", []):
        pair = pki.issue(hub_ca, Identity("fedxai", role, role), hosts)
        files = {"tls.crt": pair.public, "tls.key": pair.key, "ca.crt": hub_ca.public}
        put_secret(hub, f"hub-{role}-tls", files)
    put_secret(site, "site-ca", {"tls.crt": site_ca.public, "tls.key": site_ca.key})
    for number, name in enumerate(NAMES):
        rows = sample_csv(number, 3).splitlines(keepends=True)[:2000]
        put_secret(site, name, {"rows.csv": "".join(rows).encode()})
    members = [{"name": "aggregator", "role": "aggregator", "ca": hub_ca.public.decode()}]
    members += [{"name": name, "ca": site_ca.public.decode()} for name in NAMES]

    site.deploy(
        wait=False,
        aggregator={"enabled": False, "address": f"{host}:8443"},
        clients=[{"name": name, "data": {"secret": name, "file": "rows.csv"}} for name in NAMES],
        members=members,
    )
    hub.deploy(clients=[], certificates={"mode": "existing"})
    aggregator = hub.processes()
    eventually(lambda: "not connected" in site.log("client-north"))
    doctor = "exec", site.pod("client-north"), "--", "fedxai", "doctor"
    eventually(lambda: "CA is not on the aggregator's roster" in site.kubectl(*doctor, check=False))

    hub.deploy(clients=[], certificates={"mode": "existing"}, members=members)
    eventually(lambda: "roster reloaded" in hub.log("aggregator"))
    assert "Succeeded" in site.helm("test", f"--timeout={SECONDS}s")
    hub.train("together", sample=True)
    hub.succeeded("together")
    assert {name for name, used in hub.budgets().items() if used > 0} == set(NAMES)
    assert hub.processes() == aggregator
    assert site.secret("client-north-tls", "ca.crt") == site_ca.public
