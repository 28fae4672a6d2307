"""No computation on rows is free, and none shows when it ended. No test here reads a clock."""

import math
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats

from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError
from fedxai_core.queries.base import Factors
from fedxai_core.queries.count import Count
from fedxai_security import gate as gate_module
from fedxai_security.audit.attacks.probes import train_query
from fedxai_security.ledger.entries import read_entry
from fedxai_security.policy import Refusal
from fedxai_security.privacy import neural, noise, subnormals, timing
from fedxai_security.privacy import pool as pool_module
from fedxai_security.privacy.pool import BATCH, NoisePool
from tests.security.harness import PRIVATE

SMALL = 2**22


@pytest.fixture
def group(make_group):
    return make_group(3)


@pytest.fixture
def events(group, monkeypatch):
    """What the first member's gate does: with the floors on its anchor whenever it reads rows."""
    member, seen = group.members[0], []

    def spy(module, name):
        real = getattr(module, name)

        def spying(*arguments):
            account = read_entry(member.anchor.read()).link.record.account
            floors = round(account.delta / 1e-12)
            seen.append((name, floors, sys.float_info.min / 2 == 0))
            return real(*arguments)

        monkeypatch.setattr(module, name, spying)

    spy(gate_module, "private_rows")
    spy(noise, "clipped_total")
    monkeypatch.setattr(
        group, "make_gate", lambda *a: gate_module.Gate(*a, sleep=lambda _: seen.append("delay"))
    )
    member.restart()
    return seen


def test_a_floor_is_anchored_before_rows_are_read_and_a_delay_follows(group, events):
    member, terms = group.members[0], group.offer(PRIVATE)
    member.gate.check(terms)
    assert events == []
    member.gate.open(terms)
    member.gate.prepare(pack(Count()), SMALL)
    member.gate.prepare(pack(Count()), SMALL + 1)
    member.restart()
    member.gate.open(terms)
    names = "private_rows", "clipped_total", "clipped_total", "private_rows"
    assert events == [e for n, name in enumerate(names, 1) for e in ((name, n, True), "delay")]
    assert member.ledger.account.rho == pytest.approx(4 * group.terms.floor)
    member.gate.close()
    assert member.ledger.standing.spent == pytest.approx(4 * 4 * group.terms.floor)


def test_a_resend_recomputes_nothing_and_draws_no_other_delay(group):
    terms, gate = group.open(PRIVATE), group.members[0].gate
    view = pack(group.show(Count(), sensitivity=SMALL))
    delays = len(group.delays)
    for _ in range(2):
        gate.open(terms)
        gate.prepare(pack(Count()), SMALL)
    assert gate.answer(view, pack(Count())) is gate.answer(view, pack(Count()))
    assert len(group.delays) == delays


def test_a_quick_round_pays_its_floor_with_its_answer(group):
    group.open(PRIVATE)
    group.sum(Count(), sensitivity=SMALL)
    charge = group.members[0].ledger.head.link.record.charge
    assert charge.cost.rho == noise.rho_for(SMALL, 2) + group.terms.floor > noise.rho_for(SMALL, 2)
    assert len(group.delays) == 6


def test_a_budget_buys_a_bounded_number_of_timings(group):
    group.open(PRIVATE)
    gate, floors = group.members[0].gate, round(group.terms.cost.rho / group.terms.floor)
    group.sum(Count(), sensitivity=group.sensitivity((floors - 5.5) * group.terms.floor))
    for step in range(3):
        gate.prepare(pack(Count()), SMALL + step)
    with pytest.raises(Refusal, match="more than is left"):
        gate.prepare(pack(Count()), SMALL + 3)


def test_a_computation_that_fails_is_held_back_too(group, monkeypatch):
    group.open(PRIVATE)
    monkeypatch.setattr(noise, "clipped_total", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        group.members[0].gate.prepare(pack(Count()), SMALL)
    assert len(group.delays) == 4 and sys.float_info.min / 2 > 0
    assert group.members[0].ledger.standing.epsilon < math.inf


def test_a_failure_that_a_row_causes_is_on_the_record_and_happens_once(group, monkeypatch):
    def fussy(query, rows):
        assert not (rows.y > 1).any()
        return [Factors()]

    terms, member = group.open(PRIVATE), group.members[0]
    monkeypatch.setattr(Count, "factors", fussy)
    with pytest.raises(AssertionError):
        member.gate.prepare(pack(Count()), SMALL)
    assert read_entry(member.anchor.read()).link.record.standing.epsilon == math.inf
    with pytest.raises(Refusal, match="no job is open"):
        member.gate.prepare(pack(Count()), SMALL)
    with pytest.raises(Refusal, match="must restart it"):
        member.gate.open(terms)


def test_a_delay_of_hours_is_refused_before_its_floor(group, monkeypatch):
    group.open(PRIVATE)
    member = group.members[0]
    spent = member.ledger.standing.spent
    monkeypatch.setattr(timing, "_PER_COMPUTATION", 10.0)
    with pytest.raises(Refusal, match="over 15 minutes"):
        member.gate.prepare(pack(Count()), SMALL)
    with pytest.raises(Refusal, match="over 15 minutes"):
        member.gate.open(group.offer(PRIVATE, job="another"))
    assert member.ledger.standing.spent == spent


def test_a_round_of_sgd_pays_delta_for_its_batches_too_and_waits_for_each_step(group, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(neural, "train", lambda *_: [])
    group.open(replace(PRIVATE, method="fedavg"))
    member, query = group.members[0], train_query(2, (4,))
    opening = member.ledger.account.delta
    member.gate.prepare(pack(query))
    assert member.ledger.account.delta == pytest.approx(3 * opening, abs=0)
    one, many = (timing.effect_on_query(1, 2, replace(query, steps=n), 10**5) for n in (1, 100))
    assert many > 20 * one


def test_no_noise_is_drawn_ahead_while_a_result_is_held_back(group):
    member, wanted = group.members[0], []
    member.gate._sleep = lambda _: wanted.append(member.gate.pool._wanted())
    group.open(PRIVATE)
    member.gate.prepare(pack(Count()), SMALL)
    assert wanted == [False, False] and member.gate.pool._wanted()


def test_a_batch_drawn_ahead_becomes_available_only_after_a_random_pause(monkeypatch):
    pool, pauses = NoisePool(lambda zeros, _: zeros), []

    def pause(seconds):
        pauses.append((pool._held, seconds))
        if len(pauses) == 2:
            pool.close()

    monkeypatch.setattr(pool_module, "time", SimpleNamespace(sleep=pause))
    pool.job_opened()
    pool.refill()
    held, seconds = zip(*pauses, strict=True)
    assert held == (0, BATCH) and len(set(seconds)) == 2


def test_the_delay_is_the_gaussian_that_the_floor_pays_for():
    effect, rho, delta = 5e-6, 1e-4, 1e-12
    deviation, shift = effect / math.sqrt(2 * rho), math.sqrt(2 * rho)
    delays = np.array([timing.delay(effect, rho, delta) for _ in range(4000)]) / deviation
    cut = stats.norm.isf(delta) + shift
    assert stats.kstest(delays - cut, "norm").pvalue > 1e-7
    assert all(0 <= timing.delay(1, 0.5, 0.4) <= 2 * (1 + stats.norm.isf(0.4)) for _ in range(200))


def test_the_delay_grows_with_the_query_and_with_a_persons_rows():
    small = timing.effect_on_query(1, 5, Count(), 20)
    assert timing.effect_on_query(1, 5, Count(), 10**6) > 5 * small
    assert timing.effect_on_query(200, 5, Count(), 20) > 5 * small


def test_a_machine_that_cannot_flush_subnormals_runs_no_private_job(monkeypatch):
    with subnormals.flushing_subnormals():
        assert not (np.full(100, 1e-300) * 1e-15).any()
    monkeypatch.setattr(subnormals, "_CONTROL", {})
    with pytest.raises(FedxaiError, match="x86-64"), subnormals.flushing_subnormals():
        pass


def test_noise_is_drawn_in_whole_batches_at_one_scale_and_used_once():
    calls = []

    def numbered(zeros, scale):
        calls.append((len(zeros), scale))
        return next(batches) * BATCH + np.arange(BATCH)

    batches, pool = iter(range(10**6)), NoisePool(numbered)
    refilling = threading.Thread(target=pool.refill)
    refilling.start()
    pool.job_opened()
    sizes = [1, 5, BATCH, 3 * BATCH + 7, 24] * 10
    taken = [pool.take(size) for size in sizes]
    pool.close()
    refilling.join()
    assert list(map(len, taken)) == sizes
    assert len(np.unique(np.concatenate(taken))) == sum(sizes)
    assert set(calls) == {(BATCH, noise.SCALE)}
