"""kill -9 in each phase of a job, and on each side of each durable write."""

from itertools import count

import pytest
from msgspec.structs import replace

from benchmarks import soak
from fedxai_core.codec import digest, unpack
from fedxai_core.model.file import decode_model
from fedxai_security.audit.log import Released
from fedxai_security.secure_sum.views import View
from tests.faults.rig import ANSWER, PREPARE, RELEASE, SECONDS, Rig, error_of
from tests.security import harness
from tests.services.federations import eventually

EXACT, PRIVATE = (replace(spec, holdout=0.1) for spec in (harness.EXACT, harness.PRIVATE))
STORE = "fedxai_services.storage.store:Store"
LEDGER = "fedxai_security.ledger.ledger:Ledger"
ANCHOR = "fedxai_security.ledger.anchor:FileAnchor.write"
GATE = "fedxai_security.gate:Gate"


def both_sides(*points):
    return [(party, at, when, nth) for party, at, nth in points for when in ("before", "after")]


# A ledger's first write in a job reserves, and its next ones charge. It calls `keep` twice at its
# start, and then for the holdout's secret.
POINTS = [
    *both_sides(
        ("aggregator", f"{STORE}.submit", 1),
        ("aggregator", f"{STORE}.start", 1),
        ("aggregator", RELEASE, 1),
        ("aggregator", f"{STORE}.add_receipts", 5),
        ("aggregator", f"{STORE}.end", 1),
        ("c1", f"{LEDGER}._append", 1),
        ("c1", f"{LEDGER}._append", 2),
        ("c1", f"{LEDGER}.keep", 3),
    ),
    ("aggregator", "fedxai_services.storage.signed_log.seal", "after", 3),
    ("aggregator", "fedxai_services.aggregator.tally:Tally.add", "after", 11),
    ("c1", f"{LEDGER}._insert", "after", 2),
    ("c1", ANCHOR, "before", 1),
    ("c1", ANCHOR, "before", 3),
    ("c1", f"{GATE}.open", "after", 1),
    ("c1", f"{GATE}.cohort", "after", 1),
    ("c1", f"{GATE}.receive", "after", 1),
    ("c1", PREPARE, "after", 5),
    ("c1", ANSWER, "after", 5),
]
NAMES = (f"job-{number}" for number in count())


@pytest.fixture(scope="module")
def rig(launcher, tmp_path_factory):
    with Rig(launcher, tmp_path_factory.mktemp("kills"), rows=1500) as rig:
        rig.start_all()
        rig.right = rig.train(EXACT, "undisturbed")
        rig.errors = []
        yield rig
        rig.check_books()
        rig.audit()
        # Noise makes a poor model now and then, with or without faults.
        assert sum(error > 0.3 for error in rig.errors) <= max(1, len(rig.errors) // 4)


def survive(rig, spec, party, *fault):
    name = next(NAMES)
    # Faults count calls, so none may be left over from the job before.
    rig.settle()
    rig.restart(party, fault)
    rig.wait_for_clients()
    rig.deaths.clear()
    with rig.supervised():
        model = rig.train(spec, name)
        eventually(lambda: rig.deaths, SECONDS)
    assert rig.deaths == [party]
    if spec.exact:
        assert model == rig.right
    else:
        assert decode_model(model).privacy.epsilon == 3
        rig.errors.append(error_of(model))
    return name


def log_of(rig, name):
    return [r for r in soak.records(rig) if isinstance(r, Released) and r.job == name]


@pytest.mark.parametrize("spec", [EXACT, PRIVATE], ids=["exact", "private"])
@pytest.mark.parametrize("point", POINTS, ids=lambda p: f"{p[2]}-{p[1].split(':')[-1]}-{p[3]}")
def test_a_job_outlasts_a_kill(rig, spec, point):
    party, *where = point
    name = survive(rig, spec, party, "die", *where)
    numbers = [unpack(record.view, View, "the log").round for record in log_of(rig, name)]
    assert numbers == sorted(set(numbers))


@pytest.mark.parametrize(
    ("party", "target", "when"),
    [("aggregator", RELEASE, "before"), ("aggregator", RELEASE, "after"), ("c0", ANSWER, "after")],
)
def test_an_exact_job_outlasts_a_kill_in_each_of_its_steps(rig, party, target, when):
    last_rounds = {r.step: number for number, r in enumerate(log_of(rig, "undisturbed"), 1)}
    assert len(last_rounds) >= 4
    for number in last_rounds.values():
        survive(rig, EXACT, party, "die", target, when, number)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_client_killed_as_the_job_closes_closes_it_with_the_models_digest(rig, when):
    name = survive(rig, PRIVATE, "c2", "die_closing", when)
    rig.settle()
    assert rig.entries("c2")[-1].model == digest(rig.model(name))


def test_everyone_killed_at_once(rig):
    rig.settle()
    with rig.held("c0", EXACT):
        for name in list(rig.processes):
            rig.kill(name)
    rig.start("aggregator", *rig.clients)
    assert rig.model() == rig.right


def test_a_short_soak(launcher, tmp_path):
    with Rig(launcher, tmp_path, soak.sample_clients(3)) as rig:
        rig.start_all()
        outcome = soak.soak(rig, jobs=5, seconds=SECONDS, seed=1)
        assert (outcome.finished, outcome.wrong, outcome.uncharged) == (5, 0, 0), outcome.failures
        rig.check_books()
