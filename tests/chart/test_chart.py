import json
import re
import subprocess
from pathlib import Path
from typing import get_args

import msgspec
import pytest
import yaml

from fedxai_core.model.file import Method
from fedxai_core.spec import JobSpec, NetworkOptions, RuleOptions
from fedxai_security.identity import pki
from fedxai_security.policy import Policy
from fedxai_services.aggregator import trainingjobs
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.config import CallerConfig, ClientConfig, convert
from fedxai_services.network.trust import load_roster

CHART = Path(__file__).parents[2] / "charts/fedxai"
CA = pki.new_ca()


def example(name):
    return yaml.safe_load((CHART / f"examples/{name}.yaml").read_text())


SHARED = example("members")
SHARED["members"] = [member | {"ca": CA.public.decode()} for member in SHARED["members"]]
REAL = {"name": "north", "data": {"secret": "rows", "file": "rows.csv", "catalogue": "offer.yaml"}}
CATALOGUE = {
    "version": 1,
    "eachRowIsAPerson": True,
    "slots": 2_000_000,
    "columns": [{"name": "y", "kind": "category", "levels": ["no", "007"]}],
}
SQL = {"url": "postgresql://db/ward", "query": "SELECT 1", "eachRowIsFromOnePerson": True}
QUERYING = {"database": SQL | {"password": {"secret": "login"}}, "catalogue": CATALOGUE}
BACKUP = {"schedule": "@daily", "claim": "safe"}
MODES = {
    "default": {},
    "aggregator": example("aggregator") | SHARED,
    "client": example("client") | SHARED,
    "existing": {
        "certificates": {"mode": "existing"},
        "aggregator": {"tlsSecret": "mine"},
        "pods": {"securityContext": None},
    },
    "cert-manager": {
        "certificates": {"mode": "cert-manager", "issuerRef": {"name": "ours"}},
        "aggregator": {"hosts": ["192.0.2.1", "hub.example.org"]},
    },
    "production": {
        "image": {"digest": f"sha256:{'a' * 64}"},
        "aggregator": {
            "database": {"secret": "db"},
            "backup": BACKUP,
            "hosts": ["hub.example.org"],
            "serviceNames": False,
            "route": {"kind": "TLSRoute", "parentRefs": [{"name": "edge"}]},
            "service": {"type": "LoadBalancer", "loadBalancerSourceRanges": ["192.0.2.0/24"]},
        },
        "clientDefaults": {"backup": BACKUP},
        "clients": [
            REAL | {"pods": {"nodeSelector": {"zone": "north"}}},
            REAL | {"name": "south"},
            {"name": "west", "data": QUERYING},
        ],
        "serve": {"enabled": True},
        "pods": {
            "labels": {"team": "ml", "app.kubernetes.io/name": "other"},
            "priorityClassName": "high",
            "volumes": [{"name": "extra", "configMap": {"name": "roots"}}],
            "volumeMounts": [{"name": "extra", "mountPath": "/extra"}],
        },
    },
    "everything": {
        "serve": {"enabled": True},
        "retraining": {"schedule": "@monthly", "spec": {"schema": {"target": {"name": "$(JOB)"}}}},
        "monitoring": dict.fromkeys(("serviceMonitor", "prometheusRule", "dashboards"), True)
        | {"labels": {"release": "stack"}},
        "aggregator": {"settings": {"graceSeconds": 5}},
        "image": {"pullSecrets": [{"name": "login"}]},
        "pods": {"env": [{"name": "https_proxy", "value": "x"}], "nodeSelector": {"a": "b"}},
    },
}


@pytest.fixture(scope="module")
def helm(tool):
    program = tool("helm")

    def run(values, *command):
        command = [program, *(command or ("template", "demo")), CHART, "-f", "-"]
        return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def render(helm):
    rendered = {}

    def objects(values):
        if (key := json.dumps(values)) not in rendered:
            done = helm(values)
            assert done.returncode == 0, done.stderr
            found = [o for o in yaml.load_all(done.stdout, yaml.CSafeLoader) if o]
            rendered[key] = {(o["kind"], o["metadata"]["name"]): o for o in found}
            assert len(rendered[key]) == len(found)
        return rendered[key]

    return objects


def of_kind(objects, wanted):
    return {name: found for (kind, name), found in objects.items() if kind == wanted}


def pods(objects):
    for (kind, name), found in objects.items():
        found = found["spec"]["jobTemplate"] if kind == "CronJob" else found
        if pod := found if kind == "Pod" else found.get("spec", {}).get("template"):
            yield name, pod


def config(objects, name, kind):
    text = objects["ConfigMap", f"demo-{name}"]["data"]["config.yaml"]
    return convert(yaml.safe_load(text), kind, Path("/etc/fedxai/config.yaml"))


def fields(kind):
    return {field.encode_name for field in msgspec.structs.fields(kind)}


@pytest.mark.parametrize("values", MODES.values(), ids=MODES)
class TestEveryMode:
    def test_it_lints_and_renders_the_same_each_time(self, helm, values):
        linted = helm(values, "lint", "--strict")
        assert linted.returncode == 0, linted.stdout
        first = helm(values).stdout
        assert first and first == helm(values, "template", "demo", "--is-upgrade").stdout

    def test_pods_are_hardened(self, render, values):
        for _, pod in pods(render(values)):
            spec = pod["spec"]
            assert spec["securityContext"]["runAsNonRoot"]
            assert spec["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
            assert spec["automountServiceAccountToken"] == ("serviceAccountName" in spec)
            for container in spec["containers"]:
                assert container["securityContext"] == {
                    "allowPrivilegeEscalation": False,
                    "readOnlyRootFilesystem": True,
                    "capabilities": {"drop": ["ALL"]},
                }
                assert set(container["resources"]["requests"]) == {"cpu", "memory"}
                assert not any("subPath" in mount for mount in container.get("volumeMounts", ()))

    def test_every_mount_has_its_volume(self, render, values):
        objects = render(values)
        for name, pod in pods(objects):
            owner = objects.get(("StatefulSet", name), {"spec": {}})["spec"]
            claims = [claim["metadata"] for claim in owner.get("volumeClaimTemplates", ())]
            volumes = [volume["name"] for volume in [*pod["spec"].get("volumes", ()), *claims]]
            mounts = {
                m["name"] for c in pod["spec"]["containers"] for m in c.get("volumeMounts", ())
            }
            assert sorted(volumes) == sorted(mounts), name

    def test_a_key_is_mounted_by_its_owner_alone(self, render, values):
        mounted = [
            source["secret"]["name"]
            for _, pod in pods(render(values))
            for volume in pod["spec"].get("volumes", ())
            for source in volume.get("projected", {}).get("sources", ())
            if "secret" in source
        ]
        assert mounted and len(mounted) == len(set(mounted)) and "demo-ca" not in mounted

    def test_only_the_certificates_job_may_touch_secrets_and_only_by_name(self, render, values):
        for name, role in of_kind(render(values), "Role").items():
            for rule in role["rules"]:
                if rule["resources"] == ["secrets"]:
                    assert name == "demo-certificates" and rule["resourceNames"]
                elif rule["resources"] == ["configmaps"]:
                    assert rule["resourceNames"] == [name.replace("-client-", "-anchor-")]
                else:
                    assert rule["resources"] == ["events"] or rule["apiGroups"] == ["fedxai.io"]

    def test_nothing_that_must_last_is_rendered(self, render, values):
        for kind, name in render(values):
            assert kind not in ("Secret", "PersistentVolumeClaim") and "anchor" not in name

    def test_the_services_accept_their_files(self, render, values, tmp_path):
        objects = render(values)
        kinds = {"aggregator": AggregatorConfig, "client": ClientConfig}
        for name, found in of_kind(objects, "ConfigMap").items():
            if "config.yaml" in found["data"]:
                party = name.removeprefix("demo-")
                loaded = config(objects, party, kinds.get(party.split("-")[0], CallerConfig))
                assert loaded.roster == Path("/etc/fedxai/roster.yaml")
        (tmp_path / "ca.crt").write_bytes(CA.public)
        roster = objects["ConfigMap", "demo-roster"]["data"]["roster.yaml"]
        (tmp_path / "roster.yaml").write_text(roster)
        assert len(load_roster(tmp_path / "roster.yaml").clients) == 3

    def test_every_pod_is_isolated(self, render, values):
        objects = render(values)
        spec = objects["NetworkPolicy", "demo-dns-only"]["spec"]
        assert spec["policyTypes"] == ["Ingress", "Egress"] and "ingress" not in spec
        for _, pod in pods(objects):
            assert spec["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()


def test_the_aggregator_is_open_to_outsiders_only_once_there_are_members(render):
    def sources(values):
        rules = render(values)["NetworkPolicy", "demo-aggregator"]["spec"]["ingress"]
        return [rule["from"] for rule in rules]

    assert all(sources({}))
    assert [] in sources(MODES["aggregator"])


def test_the_first_job_never_spends_a_real_budget(render):
    samples = yaml.safe_load((CHART / "values.yaml").read_text())["clients"]
    assert of_kind(render({}), "TrainingJob")
    for values in {"clients": [*samples, REAL]}, SHARED, {"firstJob": False}, MODES["aggregator"]:
        assert not of_kind(render(values), "TrainingJob")


def test_a_client_can_be_stricter_than_the_defaults(render):
    strict = REAL | {"policy": {"allowExact": False, "delta": 1e-9, "maxColluders": 0}}
    defaults = {"policy": {"allowExact": True, "epsilon": 4, "maxColluders": 2}}
    objects = render({"clientDefaults": defaults, "clients": [strict, REAL | {"name": "south"}]})
    assert config(objects, "client-north", ClientConfig).policy == Policy(4, 1e-9, False, 0)
    assert config(objects, "client-south", ClientConfig).policy == Policy(4, 1e-6, True, 2)


def test_a_new_member_or_policy_restarts_nothing_and_new_data_its_client(render):
    def changed(values):
        before, after = dict(pods(render(MODES["client"]))), dict(pods(render(values)))
        return [name for name in before if before[name] != after.get(name)]

    members = [*SHARED["members"], {"name": "east", "ca": CA.public.decode()}]
    assert changed(MODES["client"] | {"members": members}) == []
    policy = {"clientDefaults": {"policy": {"allowExact": True}}}
    assert changed(MODES["client"] | policy) == []
    (north,) = MODES["client"]["clients"]
    moved = north | {"data": north["data"] | {"file": "other.csv"}}
    assert changed(MODES["client"] | {"clients": [moved]}) == ["demo-client-north"]


def test_with_a_database_two_replicas_run_apart_under_a_disruption_budget(render):
    objects = render(MODES["production"])
    spec = objects["Deployment", "demo-aggregator"]["spec"]
    assert spec["replicas"] == 2 and "podAntiAffinity" in spec["template"]["spec"]["affinity"]
    assert objects["PodDisruptionBudget", "demo-aggregator"]["spec"]["maxUnavailable"] == 1
    assert config(objects, "aggregator", AggregatorConfig).database.url_file == Path("/data/url")
    assert not of_kind(render({}), "PodDisruptionBudget")


def test_only_those_that_use_a_database_may_reach_one(render):
    policies = of_kind(render(MODES["production"]), "NetworkPolicy")
    (selector,) = policies["demo-database-party"]["spec"]["podSelector"]["matchExpressions"]
    assert selector["values"] == ["aggregator", "client-west"]
    assert not any("database" in name for name in of_kind(render({}), "NetworkPolicy"))


def test_a_catalogue_and_a_password_reach_the_client_as_given(render):
    objects = render(MODES["production"])
    data = config(objects, "client-west", ClientConfig).data
    assert (data.catalogue.slots, data.catalogue.columns[0].levels) == (2_000_000, ("no", "007"))
    assert data.database.password_file == Path("/data/password")
    assert config(objects, "client-north", ClientConfig).data.catalogue == Path("/data/offer.yaml")


def test_settings_for_pods_reach_all_of_them_and_a_clients_own_reach_no_other(render):
    for name, pod in pods(render(MODES["production"])):
        assert pod["metadata"]["labels"]["team"] == "ml"
        assert pod["spec"]["priorityClassName"] == "high"
        assert pod["spec"]["containers"][0]["image"] == f"fedxai@sha256:{'a' * 64}"
        assert ("nodeSelector" in pod["spec"]) == name.startswith("demo-client-north")
        if name.startswith("demo-client"):
            assert ("affinity" in pod["spec"]) == name.endswith("-backup")


def test_a_name_constrained_ca_is_asked_only_for_the_given_hosts(render):
    objects = render(MODES["production"])
    (container,) = dict(pods(objects))["demo-certificates"]["spec"]["containers"]
    assert [a for a in container["args"] if "--host" in a] == ["--host=hub.example.org"]
    assert config(objects, "operator", CallerConfig).server_name == "hub.example.org"
    assert objects["TLSRoute", "demo-aggregator"]["spec"]["hostnames"] == ["hub.example.org"]


def test_alerts_link_to_the_published_runbook(render):
    monitoring = {"prometheusRule": True, "runbookUrl": "https://wiki.example.org/fedxai"}
    for group in render({"monitoring": monitoring})["PrometheusRule", "demo-fedxai"]["spec"][
        "groups"
    ]:
        for rule in group["rules"]:
            link = rule["annotations"]["runbook_url"]
            assert link == f"https://wiki.example.org/fedxai#{rule['alert'].lower()}"


def test_a_changed_certificates_job_has_a_new_name(render):
    assert set(of_kind(render({}), "Job")).isdisjoint(of_kind(render(MODES["everything"]), "Job"))


def test_cert_manager_issues_what_the_roster_expects(render):
    objects = render(MODES["cert-manager"])
    specs = {name: found["spec"] for name, found in of_kind(objects, "Certificate").items()}
    aggregator, client = specs["demo-aggregator"], specs["demo-client-hospital-1"]
    assert client["uris"] == ["spiffe://fedxai/client/hospital-1"] and "dnsNames" not in client
    assert {"client auth", "server auth"} <= set(client["usages"]) & set(aggregator["usages"])
    assert "localhost" not in aggregator["dnsNames"]
    assert aggregator["ipAddresses"] == ["192.0.2.1"]
    assert {"demo-aggregator", "hub.example.org"} <= set(aggregator["dnsNames"])
    assert len(specs) == 5 and not of_kind(objects, "Job")


def test_monitoring_carries_the_files_unchanged(render):
    objects = render(MODES["everything"])
    rule = objects["PrometheusRule", "demo-fedxai"]
    assert rule["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    for found in rule, objects["ServiceMonitor", "demo-fedxai"]:
        assert found["metadata"]["labels"]["release"] == "stack"
    dashboards = objects["ConfigMap", "demo-dashboards"]
    assert dashboards["metadata"]["labels"]["grafana_dashboard"] == "1"
    files = {path.name: json.loads(path.read_text()) for path in CHART.glob("files/dashboards/*")}
    assert files and {name: json.loads(text) for name, text in dashboards["data"].items()} == files


def test_a_column_name_is_not_expanded_as_a_variable(render):
    (container,) = dict(pods(render(MODES["everything"])))["demo-retraining"]["spec"]["containers"]
    assert '"name":"$$(JOB)"' in container["args"][-1]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"agregator": {}}, "agregator"),
        ({"clientDefaults": {"policy": {"alowExact": True}}}, "alowExact"),
        ({"clients": [{"name": "north"}]}, "data"),
        ({"clients": [{"name": "north", "data": {"claim": "rows"}}]}, "file"),
        ({"clients": [{"name": "n", "data": {"claim": "c", "file": "f"}}]}, "--catalogue-out"),
        ({"retraining": {"spec": {"epsilion": 0.5}}}, "epsilion"),
        ({"retraining": {"spec": {"rules": {"maxRulez": 5}}}}, "maxRulez"),
        ({"aggregator": {"backup": {"schedule": "@daily"}}}, "backup.claim"),
        ({"aggregator": {"route": {"kind": "Route"}}}, "aggregator.hosts"),
        ({"clients": [REAL, REAL]}, "north twice"),
        ({"clients": [REAL | {"name": "n" * 41}]}, "52 characters"),
        ({"clients": [REAL | {"tlsSecret": "demo-aggregator-tls"}]}, "its own tlsSecret"),
        ({"aggregator": {"tlsSecret": "demo-ca"}}, "its own tlsSecret"),
        ({"aggregator": {"enabled": False}}, "needs aggregator.address"),
        ({"aggregator": {"address": "hub:1"}}, "another release's"),
        (example("client"), "must list the aggregator"),
        (example("members"), "/members/0/ca"),
        ({"members": [{"name": "a", "ca": (CA.public + CA.key).decode()}]}, "/members/0/ca"),
        ({"members": SHARED["members"] * 2}, "twice"),
        (MODES["client"] | {"retraining": {"schedule": "@daily"}}, "the aggregator's release"),
        ({"certificates": {"mode": "cert-manager"}}, "issuerRef"),
    ],
)
def test_bad_values_are_refused_by_name(helm, values, complaint):
    done = helm(values)
    assert done.returncode and complaint in done.stderr


def test_the_schemas_know_every_setting():
    known = json.loads((CHART / "values.schema.json").read_text())["definitions"]
    assert set(known["policy"]["properties"]) == fields(Policy)
    (version,) = yaml.safe_load((CHART / "crds/trainingjob.yaml").read_text())["spec"]["versions"]
    spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    own = {*trainingjobs._OWN_KEYS, *trainingjobs._OPTIONS}
    assert set(spec) == fields(JobSpec) - {"schemaShare", "study"} | own
    assert set(known["job"]["properties"]) == set(spec) - {"release"}
    for key, kind in ("rules", RuleOptions), ("network", NetworkOptions):
        assert set(known["job"]["properties"][key]["propertyNames"]["enum"]) == fields(kind)
    for methods in spec["method"], known["job"]["properties"]["method"]:
        assert set(methods["enum"]) == set(get_args(Method))


def test_the_chart_names_this_version():
    version = re.search('^version = "(.*)"', (CHART / "../../pyproject.toml").read_text(), re.M)[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
