"""An aggregator that learns nothing from answers, and tries to find a person by the clock alone.

In each trial chance decides whether the person is in the table. The attacker opens a job, has a
query prepared a few times, and scores the trial by their times. If the trial was charged rho,
no score may reach an AUC above Phi(sqrt(rho)). A thousand trials spend a whole lifetime budget.

Its clock is better than any that a network gives. It is the gate's own CPU time, from the moment
that the charge is safe until the call returns, plus the very delay that the gate asks to sleep.
Since the two are known apart, the same trials also measure the person's effect on the computation
alone, which the delay assumes to be small.
"""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace
from threadpoolctl import threadpool_limits

from fedxai_core.codec import Bools, Floats, Value, pack
from fedxai_core.model.file import Estimate
from fedxai_core.queries.sgd import LocalSgd
from fedxai_core.spec import JobSpec
from fedxai_security.audit.attacks.pipeline import RecordingPool, silent_pool
from fedxai_security.audit.attacks.probes import Probe, numbers
from fedxai_security.audit.attacks.references import auc_of
from fedxai_security.audit.attacks.undefended import OnDemandPool, UndefendedGate
from fedxai_security.audit.ceilings import gaussian_auc
from fedxai_security.audit.testbed import MemoryAnchor, Testbed, scratch_testbed
from fedxai_security.gate import Gate
from fedxai_security.policy import Policy
from fedxai_security.privacy.accounting import Cost, Filter, Sgd, cost_of, floor_of, rho_of
from fedxai_security.privacy.noise import SCALE

TRIALS = 1000
FEWEST_TRIALS = 50
# In standard errors. A true build then fails one of all the tests less than once in 1,000 runs.
_SIGNIFICANT = 4.0
# Longer times are interruptions, and are winsorised.
_USUAL = 0.95
_SENSITIVITY = 2**20
# Without the defence timings are free, and a few are enough.
_UNDEFENDED_TIMINGS = 4


class Outcome(Value, frozen=True, kw_only=True):
    """`trials` of `timings` each, where one trial was charged `rho`.

    The attacker `wins` if its `auc` exceeds the `ceiling` by more than `margin`. `effect` is how
    much longer the computation took with the secret, and `covered` the effect that the delays seen
    would hide at the floor's price. Both are in seconds; where nothing is delayed, `covered` is 0.
    """

    trials: int
    timings: int
    rho: float
    auc: float
    ceiling: float
    margin: float
    wins: bool
    effect: Estimate
    covered: float


class ProbeResult(Value, frozen=True):
    """One probe against the real gate, and against one without the defence. It has `refuted`
    the real one if it wins, or finds an effect that is significantly more than is covered."""

    name: str
    defended: Outcome
    undefended: Outcome
    refuted: bool


class Trials(NamedTuple):
    """A line for each trial. `work` and `delays` have a column for each timing, in seconds. `rho`
    is what one trial was charged, and `floor` what one computation was."""

    secrets: Bools
    work: Floats
    delays: Floats
    rho: float
    floor: float


def lifetime_floors() -> int:
    """How many computations the default lifetime budget buys, at the largest floor on offer."""
    policy = Policy()
    budget = Filter.of(policy.epsilon, policy.delta)
    floor = floor_of(Cost(rho_of(policy.max_job_epsilon, policy.delta)), JobSpec(numbers(1)))
    return math.ceil(budget.capacity / budget.order / floor)


class Attacker:
    """It has one client to itself. The other two only make the job's cohort look large enough."""

    def __init__(self, probe: Probe, bed: Testbed, delays: list[float], timings: int) -> None:
        self.probe, self.member, self._delays = probe, bed.members[0], delays
        query, cost = probe.query, cost_of(probe.spec)
        if isinstance(query, LocalSgd):
            # It wants the times and not the updates, so it asks for noise that costs nothing.
            cost = Cost(0.99 * cost_of(replace(probe.spec, method="tsk")).rho, Sgd(1, 1e6, timings))
            self._requests = [(pack(replace(query, seed=seed)), 0) for seed in (0, 1)]
        else:
            self._requests = [(pack(query), _SENSITIVITY + more) for more in (0, 1)]
        bed.offer(probe.spec, cost=cost)
        self.terms = bed.terms

    def _clocked(self, call: Callable[[], object]) -> tuple[float, float]:
        anchor = self.member.anchor
        assert isinstance(anchor, MemoryAnchor)
        self._delays.clear()
        start = time.thread_time()
        call()
        return time.thread_time() - max(start, anchor.written), sum(self._delays)

    def _open(self) -> tuple[float, float]:
        terms = pack(replace(self.terms, nonce=os.urandom(16)))
        return self._clocked(partial(self.member.gate.open, terms))

    def trial(self, present: bool, timings: int) -> Iterator[tuple[float, float]]:
        """Both tables take turns in the same memory, so that only the person differs."""
        for name, array in vars(self.probe.tables[present]).items():
            if isinstance(array, np.ndarray):
                np.copyto(getattr(self.member.slots, name), array)
        if self.probe.timed == "open":
            yield from (self._open() for _ in range(timings))
            return
        self._open()
        for turn in range(timings):
            prepare = partial(self.member.gate.prepare, *self._requests[turn % 2])
            if self.probe.timed == "resend":
                prepare()
            yield self._clocked(prepare)


@contextmanager
def attacking(probe: Probe, gate: type[Gate], timings: int) -> Iterator[Attacker]:
    """Unless the noise is the secret, none is drawn: that would only blur the clock."""
    delays: list[float] = []
    pools = OnDemandPool if issubclass(gate, UndefendedGate) else RecordingPool
    pool = pools() if probe.reads_noise else silent_pool()
    make_gate = partial(gate, sleep=delays.append, pool=pool)
    tables = [deepcopy(probe.tables[0])] * 3
    with scratch_testbed(tables, Policy(epsilon=1e6), make_gate) as bed, threadpool_limits(1):
        yield Attacker(probe, bed, delays, timings)


def run_trials(
    probe: Probe, gate: type[Gate], trials: int, timings: int, random: np.random.Generator
) -> Trials:
    """Where the noise is the secret, each of the `timings` is a trial of its own."""
    present, times, sizes = random.permutation(trials) < trials // 2, [], []
    with attacking(probe, gate, timings) as attacker:
        pool = attacker.member.gate.pool
        for inside in present.tolist():
            for timing in attacker.trial(inside, timings):
                times.append(timing)
                if isinstance(pool, RecordingPool):
                    sizes.append(abs(pool.drawn[0]))
        standing, floor = attacker.member.ledger.standing, attacker.terms.floor
    secrets = np.greater(sizes, SCALE) if probe.reads_noise else present
    work, delays = np.array(times).T.reshape(2, len(secrets), -1)
    return Trials(
        secrets, work, delays, standing.spent / standing.budget.order / len(secrets), floor
    )


def judge(trials: Trials) -> Outcome:
    """The attacker may bet either way: a computation that is quicker gives a person away too."""
    secrets, work, delays, rho, floor = trials
    # Whatever else the machine does only adds time, so a trial's quickest is its truest.
    times = work.min(axis=1)
    times = np.minimum(times, np.quantile(times, _USUAL))
    # The machine's speed drifts. Its level nearby does not depend on this trial's secret.
    times -= _nearby(times)
    auc = auc_of(times + delays.mean(axis=1), secrets)
    inside, outside = times[secrets], times[~secrets]
    margin = _SIGNIFICANT * math.sqrt((len(secrets) + 1) / (12 * len(inside) * len(outside)))
    auc, ceiling = max(auc, 1 - auc), gaussian_auc(rho)
    effect = float(inside.mean() - outside.mean())
    reach = 1.96 * math.sqrt(inside.var(ddof=1) / len(inside) + outside.var(ddof=1) / len(outside))
    return Outcome(
        trials=len(secrets),
        timings=work.shape[1],
        rho=rho,
        auc=auc,
        ceiling=ceiling,
        margin=margin,
        wins=auc > ceiling + margin,
        effect=Estimate(effect, effect - reach, effect + reach),
        covered=float(delays.std()) * math.sqrt(2 * floor),
    )


def _nearby(values: Floats, each_side: int = 12) -> Floats:
    """For each value, the mean of its neighbours."""
    window = np.ones(2 * each_side + 1)
    window[each_side] = 0
    sums, counts = (np.convolve(v, window)[each_side:-each_side] for v in (values, values * 0 + 1))
    return sums / counts


def uncovered(outcome: Outcome) -> bool:
    """Whether there were delays, and the effect is significantly more than they cover."""
    value, low, _ = astuple(outcome.effect)
    return 0 < outcome.covered < abs(value) - _SIGNIFICANT * (value - low) / 1.96


def audit_timing(probe: Probe, random: np.random.Generator, trials: int = TRIALS) -> ProbeResult:
    """`trials` trials against the real gate, and as many against one without the defence."""
    timings = math.ceil(lifetime_floors() / TRIALS)
    defended = judge(run_trials(probe, Gate, trials, timings, random))
    fewer = timings if probe.reads_noise else _UNDEFENDED_TIMINGS
    undefended = judge(run_trials(probe, UndefendedGate, trials, fewer, random))
    return ProbeResult(probe.name, defended, undefended, defended.wins or uncovered(defended))
