"""`fedxai.Federation`, against real processes that `fedxai init` and `join` have set up."""

import json
import pickle
import re
import subprocess
import sys
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import msgspec
import pytest

import fedxai
from fedxai import status
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_services.simulation.local import free_address
from tests.services.federations import eventually
from tests.services.membership import parties
from tests.services.membership.parties import NAMES

STAY = "stay (days)"


@contextmanager
def running(role, folder):
    command = [sys.executable, "-m", "fedxai_services", role, "--config", f"{folder}/{role}.yaml"]
    with open(f"{folder}/log", "wb") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            yield
        finally:
            process.kill()


def join(name, address, site):
    data = "--data", f"hospital-{site}.csv", "--each-row-is-a-person", "--anchor", f"{name}.anchor"
    parties.fedxai("join", "study", name, "--aggregator", address, "--dir", name, *data)
    return f"{name}/{name}.request.json"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The folder of three clients, an auditor and a coordinator, and the aggregator's address."""
    folder, address = tmp_path_factory.mktemp("study"), free_address()
    with ExitStack() as services:
        with chdir(folder):
            parties.fedxai("data", "sample", ".", "--sites", 4)
            parties.init(address=address)
            parties.add(*(join(name, address, site) for site, name in enumerate(NAMES, 1)))
            review = parties.join("review", "--role", "auditor", address=address)
            agreed = parties.add(review, "--role", "auditor")
            for name in (*NAMES, "review"):
                parties.accept(name, agreed)
            services.enter_context(running("aggregator", "hub"))
            for name in NAMES:
                services.enter_context(running("client", name))
            fedxai.Federation("hub/operator.yaml").wait_for_clients()
        yield folder, address


@pytest.fixture
def federation(study, monkeypatch):
    monkeypatch.chdir(study[0])
    return fedxai.Federation("hub/operator.yaml", progress=False)


def test_a_job_from_its_plan_to_its_withdrawal(federation, capsys):
    assert STAY in [column.name for column in federation.columns().columns]
    job = {"target": STAY, "inputs": ["age (years)", "CRP (mg/L)"], "epsilon": 2}
    before = federation.clients()
    plan = federation.plan(**job)
    assert plan.fits and sum(step.share for step in plan.steps) == pytest.approx(1, abs=0.05)
    assert federation.clients() == before

    states = []
    model = fedxai.Federation("hub/operator.yaml", progress=states.append).train("first", **job)
    assert "Predicting stay (days) from age" in capsys.readouterr().err
    done = federation.job()
    assert states[-1] == done == federation.job("first") == federation.jobs()[-1]
    assert (done.phase, done.epsilon, done.clients) == ("succeeded", 2, NAMES)
    assert done.holdout.value == pytest.approx(model.headline.value)
    young, old = model.predict({"age (years)": [35, 80], "CRP (mg/L)": [120, 120]})
    assert old > young + 2

    spent = federation.clients()
    assert spent[0].budget.share_used > before[0].budget.share_used
    assert federation.train("first", **job).rows == model.rows
    assert federation.clients() == spent
    assert federation.promote("first", "ward") == fedxai.Served(model_name="ward", job="first")
    assert "ward" in federation.job("first").served_as
    assert federation.withdraw(model_name="ward").job == federation.served("ward").job == ""
    assert capsys.readouterr() == ("", "")
    printed = parties.fedxai("job", "status", "--json", "--config", "hub/operator.yaml")
    assert json.loads(printed) == json.loads(json.dumps(federation.job().to_dict()))


def test_the_manuals_examples_run(federation, capsys):
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    code = "".join(re.findall(r"^```python\n(.*?)^```", manual, re.MULTILINE | re.DOTALL))
    exec(code.replace("coordinator/", "hub/"), names := {})
    assert names["same"].schema.kind == "binary" and names["query"].startswith(
        ("SELECT", "WITH", "--")
    )
    assert [job.method for job in federation.jobs()[-4:]] == [
        "describe",
        "tsk",
        "additive",
        "evaluate",
    ]
    assert "The 3 sites agree" in capsys.readouterr().out


def test_each_kind_of_failure_has_its_exception(federation):
    with pytest.raises(fedxai.JobFailed, match="the job exact failed: .*allowExact") as failure:
        federation.train("exact", target=STAY, exact=True)
    assert pickle.loads(pickle.dumps(failure.value)).job == federation.job("exact")
    assert not federation.plan(target=STAY, exact=True).fits
    with pytest.raises(fedxai.NoSuchJob):
        federation.model("never")
    with pytest.raises(fedxai.FedxaiError, match="no option epsilom"):
        federation.submit(target=STAY, epsilom=1)
    with pytest.raises(fedxai.FedxaiError, match="'height'"):
        federation.submit(target="height")
    auditor = fedxai.Federation("review/auditor.yaml")
    assert auditor.jobs() == federation.jobs()
    with pytest.raises(fedxai.NotAllowed, match="operator"):
        auditor.cancel("exact")
    parties.init(address=free_address(), folder="idle")
    with pytest.raises(fedxai.Unreachable, match="cannot reach"):
        fedxai.Federation("idle/operator.yaml").wait_for_clients(0.1)


def test_an_owner_changes_its_policy_with_no_restart(federation):
    config = Path("west/client.yaml")
    config.write_text(config.read_text().replace("epsilon: 10.0", "epsilon: 12"))
    eventually(lambda: federation.clients()[-1].budget.epsilon == 12)


def test_keys_are_renewed_and_a_member_is_added_with_no_restart(federation, study):
    for folder in ("hub", "north"):
        parties.fedxai("renew", "--dir", folder)
    agreed = parties.add(join("east", study[1], 4))
    parties.accept("east", agreed)
    eventually(lambda: len(federation.clients()) == 4)
    with pytest.raises(fedxai.FedxaiError, match="east did not connect"):
        federation.wait_for_clients(0)
    with running("client", "east"):
        federation.wait_for_clients()
        assert "roster does not hold 'east'" in federation.plan(target=STAY).problem
        for name in NAMES:
            parties.accept(name, agreed)
        eventually(lambda: federation.plan(target=STAY).fits)
        federation.train("four", target=STAY)
        assert federation.job("four").clients == ("east", *NAMES)

        agreed = parties.fingerprint_in(parties.fedxai("roster", "remove", "east", "--dir", "hub"))
        for name in NAMES:
            parties.accept(name, agreed)
        eventually(lambda: len(federation.clients()) == 3)
    assert len(list(Path("north/earlier").iterdir())) == 2


@pytest.mark.parametrize(
    ("message", "kind", "left_out"),
    [
        (pb.Job, status.Job, ()),
        (pb.Member, status.Client, ("offer",)),
        (pb.Budget, status.Budget, ()),
        (pb.JobPlan, status.Plan, ()),
    ],
)
def test_the_values_have_every_field_of_their_messages(message, kind, left_out):
    fields = {field.name for field in msgspec.structs.fields(kind)}
    assert fields == set(message.DESCRIPTOR.fields_by_name) - set(left_out)


def test_an_exact_jobs_unbounded_epsilon_stays_valid_json(monkeypatch):
    member = pb.Member(name="north", budget=pb.Budget(epsilon_spent=float("inf")))
    client = status.status_of(member, status.Client)
    assert client.budget.epsilon_spent == float("inf")
    monkeypatch.setattr(fedxai.Federation, "__init__", lambda *_: None)
    monkeypatch.setattr(fedxai.Federation, "clients", lambda _: [client])
    (printed,) = json.loads(parties.fedxai("job", "clients", "--json", "--config", "any"))
    assert printed["budget"]["epsilonSpent"] == "Infinity"
    assert "no guarantee" in parties.fedxai("job", "clients", "--config", "any")
