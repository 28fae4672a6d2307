"""What the timing attack rests on. No test here looks at a clock."""

from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pytest

from fedxai_security import gate as gates
from fedxai_security.audit.attacks.probes import probes
from fedxai_security.audit.attacks.timing import (
    TRIALS,
    Trials,
    attacking,
    judge,
    lifetime_floors,
    run_trials,
    uncovered,
)
from fedxai_security.audit.attacks.undefended import UndefendedGate
from fedxai_security.gate import Gate
from fedxai_security.privacy import noise, timing
from fedxai_security.privacy.accounting import Filter
from tests.security.privacy.test_same_work import traced

EDGE, OPENING, GROUPS, BATCH = (
    "the row-count edge",
    "rows, on opening",
    "occupied groups",
    "DP-SGD's batch size",
)
NOISE, SUBNORMALS, RESENDS = "the noise's size", "subnormals", "resends"


@cache
def _probes():
    return {probe.name: probe for probe in probes(np.random.default_rng(0))}


def probe_named(name):
    if name == BATCH:
        pytest.importorskip("opacus")
    return _probes()[name]


def same_work(name, gate):
    """Whether a whole trial runs the same lines on the same shapes with and without the person."""
    with attacking(probe_named(name), gate, 1) as attacker, patch.object(timing, "delay"):
        timing.delay.return_value = 0.0
        attacker.member.gate.pool.take = lambda count: np.zeros(count, np.int64)
        attacker.member.gate.pool.drawn = None
        _, without, within = (
            traced(lambda present=present: list(attacker.trial(present, 1)))
            for present in (True, False, True)
        )
    assert len(without) > 500
    return without == within


@pytest.mark.parametrize("name", [EDGE, OPENING, GROUPS, SUBNORMALS, BATCH, RESENDS])
def test_a_real_gate_does_the_same_work_with_and_without_the_person(name):
    assert same_work(name, Gate)


@pytest.mark.parametrize("name", [EDGE, OPENING, GROUPS, BATCH, RESENDS])
def test_without_the_defence_it_does_not(name):
    assert not same_work(name, UndefendedGate)


@pytest.mark.parametrize(("gate", "meets"), [(Gate, False), (UndefendedGate, True)])
def test_only_without_the_defence_does_arithmetic_meet_subnormals(gate, meets):
    probe, found = probe_named(SUBNORMALS), []
    factors = type(probe.query).factors

    def spy(query, rows):
        answer = factors(query, rows)
        bits = answer[0].left.view(np.int64) & (2**63 - 1)
        found.append(bool(((bits > 0) & (bits < 2**52)).any()))
        return answer

    with patch.object(type(probe.query), "factors", spy), attacking(probe, gate, 1) as attacker:
        for present in (False, True):
            list(attacker.trial(present, 1))
    assert found == [False, meets]


@pytest.mark.parametrize(("gate", "sizes"), [(Gate, [1024]), (UndefendedGate, [1] * 3)])
def test_only_without_the_defence_is_noise_drawn_for_one_answer(gate, sizes, monkeypatch):
    drawn = []
    with attacking(probe_named(NOISE), gate, 3) as attacker:
        monkeypatch.setattr(noise, "sampler", lambda: lambda t, _: drawn.append(len(t)) or t)
        list(attacker.trial(True, 3))
    assert drawn == sizes


def test_rows_are_read_only_after_a_charge_and_never_for_a_resend(monkeypatch):
    charges = []
    with attacking(probe_named(RESENDS), Gate, 2) as attacker:

        def spy(read, *arguments):
            charges.append(attacker.member.ledger.account.rho / attacker.terms.floor)
            return read(*arguments)

        for module, name in ((gates, "private_rows"), (noise, "clipped_total")):
            monkeypatch.setattr(module, name, partial(spy, getattr(module, name)))
        delays = [delay for _, delay in attacker.trial(True, 2)]
    assert charges == pytest.approx([1, 2, 3]) and delays == [0, 0]


def test_a_thousand_trials_are_charged_a_whole_lifetime_budget():
    timings, budget = -(-lifetime_floors() // TRIALS), Filter.of(10, 1e-6)
    trials = run_trials(probe_named(EDGE), Gate, 4, timings, np.random.default_rng(0))
    assert 1 <= trials.rho * TRIALS * budget.order / budget.capacity < 1.15
    assert trials.delays.shape == (4, timings) and (trials.delays > 0).all()


def simulated(effect, covered, floor=1e-4):
    random = np.random.default_rng(0)
    secrets = random.permutation(TRIALS) % 2 == 0
    drift = 1e-4 + 2e-5 * np.sin(np.arange(TRIALS) / 50)
    work = (drift + effect * secrets)[:, None] + random.exponential(5e-6, (TRIALS, 17))
    delays = random.normal(7, 1, work.shape) * covered / np.sqrt(2 * floor)
    return judge(Trials(secrets, work, delays, 17 * floor, floor))


@pytest.mark.parametrize(
    ("effect", "covered", "wins", "refuted"),
    [
        (0, 0, False, False),
        (4e-6, 4e-6, False, False),
        (8e-6, 4e-6, False, True),
        (6e-5, 4e-6, True, True),
        (-4e-6, 0, True, False),
    ],
)
def test_the_judge_tells_a_covered_effect_from_one_that_is_not(effect, covered, wins, refuted):
    outcome = simulated(effect, covered)
    assert (outcome.wins, uncovered(outcome)) == (wins, refuted)
    assert outcome.effect.value == pytest.approx(effect, rel=0.1, abs=3e-7)
    assert outcome.covered == pytest.approx(covered, rel=0.02)
