"""Whatever bytes arrive, our parsers give a value or a `FedxaiError`, quickly and in little memory.

The inputs are real messages with a few values swapped for awkward ones, or with bytes damaged.
"""

import json
import math
import random
import time
import tracemalloc
from collections import Counter
from contextlib import closing, contextmanager
from copy import deepcopy

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fedxai_core.codec import from_json, pack, to_json, unpack
from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Ask, Context, Sums, drive
from fedxai_core.learning.job import learn
from fedxai_core.model.file import decode_model, encode_model
from fedxai_core.queries.base import SgdQuery
from fedxai_core.queries.count import Count
from fedxai_core.queries.registry import decode_query
from fedxai_core.spec import JobSpec, NetworkOptions, RuleOptions
from fedxai_security.identity.roster import Signed
from fedxai_security.ledger.entries import read_entry
from fedxai_security.policy import Policy, Refusal
from fedxai_security.privacy.pool import NoisePool
from fedxai_security.secure_sum.views import Terms, View
from tests.security.harness import Group
from tests.security.privacy.asked import ROW_QUERIES, SCHEMAS, asked, ordinary_rows

CASES = 60
SCHEMA = SCHEMAS["number"]
PRIVATE, EXACT = JobSpec(SCHEMA), JobSpec(SCHEMA, exact=True)
SPECS = [
    *(replace(EXACT, rules=RuleOptions(kind, max_rules=4)) for kind in ("grown", "clustered")),
    replace(EXACT, method="additive"),
    replace(EXACT, method="merge", rules=RuleOptions(max_rules=4)),
    replace(EXACT, method="fedavg", network=NetworkOptions(widths=(3,), rounds=1)),
]
NUMBERS = [0, 1, -1, 2, 7, 129, 10**6, 2**31, 2**63 - 1, -(2**63), 2**64 - 1]
NUMBERS += [0.0, 0.5, -1.5, 5e-324, 1e-200, 1e200, 1e308, -1e308, math.inf, math.nan]
OTHERS = [None, True, "", "\0\x1b", "x" * 5000, b"", b"\xff" * 32, [], [[]], [0] * 3000, {}]


def rows_of(count):
    return ordinary_rows(SCHEMA, count, np.random.default_rng(0))


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in list(keys)[:12] if isinstance(value, list) else keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def _changed(value, chance):
    if chance.random() < 0.15:
        return deepcopy(chance.choice(NUMBERS + OTHERS))
    if isinstance(value, list):
        return chance.choice([[], value[1:], value[::-1], value + value[-1:], value * 40])
    if isinstance(value, bytes) and value and len(value) % 8 == 0:
        return np.full(len(value) // 8, float(chance.choice(NUMBERS))).tobytes()
    return chance.choice(NUMBERS)


def mutants(data, count, codec=msgspec.msgpack):
    chance = random.Random(0)
    for _ in range(count):
        if chance.random() < 0.15:
            at = chance.randrange(len(data))
            rest = chance.choice([b"", data[at:], data[at + 1 :]])
            yield data[:at] + chance.randbytes(1) + rest
            continue
        tree = codec.decode(data)
        for _ in range(chance.choice([1, 1, 1, 2])):
            holder, key = chance.choice(list(_places(tree)))
            holder[key] = _changed(holder[key], chance)
        yield codec.encode(tree)


@contextmanager
def only(allowed, data):
    tracemalloc.start()
    began = time.process_time()
    try:
        with np.errstate(all="ignore"):
            yield
    except allowed:
        pass
    except Exception as error:
        raise AssertionError(f"{error!r} came of {data[:2000]!r}") from error
    finally:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    # A query within the limits may ask for 2^24 values, and a client holds a few copies.
    assert peak < 2**30 and time.process_time() - began < 10, data[:2000]


@pytest.fixture(scope="module")
def real():
    """The last query of each kind that real jobs ask, and their models."""
    pytest.importorskip("torch")
    rows, queries = rows_of(900), {}

    def answer(ask):
        queries[ask.query.kind] = pack(ask.query)
        values = ask.query.total(rows if ask.query.sees_holdout else rows[~rows.holdout])
        return Sums(values, [0.0] * len(values), 3)

    models = [encode_model(drive(learn(spec, Context(0.0, 3)), answer)) for spec in SPECS]
    queries |= {kind.__name__.lower(): pack(asked(kind)[0][1]) for kind in ROW_QUERIES}
    return queries, models


@pytest.fixture
def group(tmp_path):
    policy = Policy(epsilon=1000, allow_exact=True)
    with closing(Group(tmp_path, [rows_of(40)] * 3, policy, SCHEMA)) as group:
        yield group


@pytest.mark.parametrize("spec", [PRIVATE, EXACT], ids=["private", "exact"])
def test_queries(real, group, spec, monkeypatch):
    group.open(spec)
    member, computed = group.members[0], Counter()
    monkeypatch.setattr(member.ledger, "charge", lambda *_: None)  # or its floors would run out
    member.gate.pool = NoisePool(lambda zeros, _: zeros)  # a wide query's noise takes minutes
    for kind, query in real[0].items():
        for data in mutants(query, CASES):
            with only(FedxaiError, data):
                decoded = decode_query(data)
                # Many steps of training are slow, and within the limits.
                if not (isinstance(decoded, SgdQuery) and decoded.steps > 10):
                    member.gate.prepare(data, 0 if spec.exact else 2**25)
                    task = member.gate._job.task
                    computed[kind] += task.noised is not None or task.values is not None
    # A gate that refused everything would raise no other error either.
    askable = {kind.__name__.lower() for kind in ROW_QUERIES}
    if spec.exact:
        askable = {kind for kind, query in real[0].items() if not decode_query(query).needs_noise}
    assert {kind for kind in askable if not computed[kind]} <= {"count"}


@pytest.mark.parametrize("spec", [PRIVATE, EXACT, replace(PRIVATE, method="fedavg")])
def test_terms(group, spec):
    for data in mutants(group.offer(spec), 2 * CASES):
        with only(Refusal, data):
            group.members[0].gate.check(data)
    assert group.members[0].ledger.head.link.sequence == 2


@pytest.mark.parametrize("spec", [PRIVATE, EXACT], ids=["private", "exact"])
def test_views(group, spec):
    group.open(spec)
    gate, answered = group.members[0].gate, 0
    view = group.view(Count(), sensitivity=group.schedule.attempt(Ask(Count(), "count", 1e-3), 3))
    for data in mutants(pack(view), CASES):
        gate._last_round.clear()  # or the first answer would have every later view refused
        with only(Refusal, data):
            answered += len(gate.answer(data, pack(Count()))) > 0
    assert 0 < answered < CASES / 2


def test_cohorts(group):
    group.open(PRIVATE)
    own, peer, *_ = group.members
    keys = [member.key for member in group.members]
    signed = [peer.credentials.sign("key", body) for body in mutants(peer.key.body, CASES)]
    for data in [*mutants(pack(keys), CASES), *(pack([keys[0], key, keys[2]]) for key in signed)]:
        with only(Refusal, data):
            assert len(own.gate.cohort(data, own.credentials)) == 2


def test_capsules(group):
    group.open(PRIVATE)
    first, second, _ = group.members
    capsule, _ = first.gate.cohort(group.introduce(), first.credentials)
    bodies = mutants(unpack(capsule, Signed, "it").body, CASES)
    for data in [
        *mutants(capsule, CASES),
        *(pack(first.credentials.sign("capsule", b)) for b in bodies),
    ]:
        with only(Refusal, data):
            second.gate.receive([data])
    assert group.sum(Count(), sensitivity=2**25).values[0].item() == pytest.approx(108, abs=40)


def test_receipts_that_their_client_has_signed(group):
    group.open(replace(PRIVATE, method="fedavg"))
    group.answer(Ask(Count(), "count", 0.1))
    member = group.members[0]
    head = member.ledger.head
    signed = [member.credentials.sign("ledger", b) for b in mutants(head.signed.body, 5 * CASES)]
    for data in [*mutants(head.data, CASES), *map(pack, signed)]:
        with only(FedxaiError, data):
            standing = read_entry(data).link.record.standing
            assert 0 <= standing.jobs_left < 2**64 and 0 <= standing.share_used <= 1
            assert standing.epsilon >= 0


def test_specs():
    for data in mutants(to_json(PRIVATE), 3 * CASES, msgspec.json):
        with only(FedxaiError, data):
            from_json(data, JobSpec, "the job")


def test_model_files(real):
    x = rows_of(20).x
    for model in real[1]:
        for data in mutants(model, 2 * CASES, msgspec.json):
            with only(FedxaiError, data):
                assert decode_model(data).predictor.predict(x).shape == (20,)


PARSERS = [decode_query, read_entry, decode_model]
PARSERS += [lambda data, k=kind: unpack(data, k, "it") for kind in (Terms, View, list[Signed])]


@pytest.mark.parametrize(
    "data",
    [b"\x91" * 10**5, b"[" * 10**5, b"\xdd\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff"],
    ids=len,
)
def test_deep_or_boastful_bytes(data):
    for parse in PARSERS:
        with only((), data), pytest.raises(FedxaiError):
            parse(data)


@given(st.binary(max_size=200))
def test_any_bytes(data):
    for parse in PARSERS:
        with only(FedxaiError, data):
            parse(data)


@given(
    st.builds(
        View,
        terms=st.binary(),
        round=st.integers(1, 10_000),
        query=st.binary(),
        cohort=st.binary(),
        sensitivity=st.integers(0, 2**30),
        rows=st.integers(0, 10**7),
    )
)
def test_a_view_survives_its_bytes(view):
    assert unpack(pack(view), View, "the view") == view


def test_a_query_and_a_model_survive_their_bytes(real):
    queries, models = real
    for data in queries.values():
        assert msgspec.msgpack.decode(pack(decode_query(data))) == msgspec.msgpack.decode(data)
    assert all(json.loads(encode_model(decode_model(m))) == json.loads(m) for m in models)
