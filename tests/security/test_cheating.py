"""A cheating aggregator or peer gets a refusal, or noise."""

import os

import numpy as np
import pytest
from msgspec.structs import replace

from fedxai_core.codec import digest, pack, unpack
from fedxai_core.errors import FedxaiError
from fedxai_core.queries.batch import Batch
from fedxai_core.queries.count import Count
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Roster
from fedxai_security.policy import Policy, Refusal
from fedxai_security.privacy.accounting import Cost, Sgd
from fedxai_security.secure_sum.keys import KEY_SECONDS, MaskKey
from tests.security.harness import EXACT, PRIVATE, credentials, exact_only

SIGMA = 2.0**34


def key_of(signer, name, key, now, federation="test"):
    return signer.sign("key", pack(MaskKey(federation, name, key, now + 60)))


def shown_to_first(group, keys):
    group.open(PRIVATE)
    group.members[0].gate.cohort(pack(keys))


def test_an_honest_sum_is_right(group):
    group.open(EXACT)
    assert group.sum(Count()).values[0].item() == 600


@pytest.mark.parametrize("change", [{"round": 7}, {"rows": 5_000_000}])
def test_different_views_give_noise(group, change):
    group.open(EXACT)
    view = group.show(Count())
    views = [replace(view, **change)] + [view] * 4
    answers = [m.gate.answer(pack(own)) for m, own in zip(group.members, views, strict=True)]
    assert np.sum(answers, axis=0, dtype=np.uint64)[-2:].all()
    with pytest.raises(FedxaiError, match="masks did not cancel"):
        group.decode(Count(), view, answers)


def test_a_sum_without_one_client_is_noise(group):
    group.open(EXACT)
    view = group.show(Count())
    with pytest.raises(FedxaiError, match="masks did not cancel"):
        group.decode(Count(), view, [m.gate.answer(pack(view)) for m in group.members[1:]])


def test_the_same_view_again_gets_the_same_bytes_for_free(group):
    group.open(PRIVATE)
    member, view = group.members[0], pack(group.show(Count(), sigma=SIGMA))
    first, spent = member.gate.answer(view).tobytes(), member.ledger.standing.spent
    assert member.gate.answer(view).tobytes() == first
    assert member.ledger.standing.spent == spent > 0


def test_a_replayed_round_is_refused_also_after_the_job_is_opened_again(group):
    terms = group.open(PRIVATE)
    gate, old = group.members[0].gate, pack(group.show(Count(), sigma=SIGMA))
    gate.answer(old)
    gate.answer(pack(group.show(Count(), sigma=SIGMA)))
    with pytest.raises(Refusal, match="round 1 does not follow round 2"):
        gate.answer(old)
    gate.close()
    gate.open(terms)
    gate.prepare(pack(Count()))
    with pytest.raises(Refusal, match="does not follow"):
        gate.answer(old)


@pytest.mark.parametrize("field", ["terms", "query", "cohort"])
def test_a_view_must_name_what_the_client_was_shown(group, field):
    group.open(EXACT)
    view = group.show(Count())
    with pytest.raises(Refusal, match="another round"):
        group.members[0].gate.answer(pack(replace(view, **{field: digest(b"else")})))


def test_nothing_is_answered_out_of_turn(group):
    terms = group.open(PRIVATE)
    gate, view = group.members[0].gate, pack(group.show(Count(), sigma=SIGMA))
    gate.close()
    for call, data in (gate.prepare, pack(Count())), (gate.answer, view):
        with pytest.raises(Refusal, match="no job is open"):
            call(data)
    gate.open(terms)
    with pytest.raises(Refusal, match="before its query"):
        gate.answer(view)


def test_a_refused_cohort_leaves_none_in_force(group):
    group.open(PRIVATE)
    gate, view = group.members[0].gate, pack(group.show(Count(), sigma=SIGMA))
    with pytest.raises(Refusal):
        gate.cohort(pack([]))
    with pytest.raises(Refusal, match="or its cohort"):
        gate.answer(view)


def test_nothing_is_charged_to_a_job_that_the_ledger_has_closed(group):
    group.open(PRIVATE)
    member, view = group.members[0], pack(group.show(Count(), sigma=SIGMA))
    member.ledger.release()
    with pytest.raises(Refusal, match="no job is open"):
        member.gate.answer(view)


def test_a_forged_key_is_refused(group):
    keys = [member.key for member in group.members]
    body = replace(unpack(keys[1].body, MaskKey, ""), key=os.urandom(32))
    keys[1] = replace(keys[1], body=pack(body))
    with pytest.raises(Refusal, match="forged"):
        shown_to_first(group, keys)


def test_a_copy_of_anothers_key_signed_as_ones_own_is_refused(group):
    keys, thief = [member.key for member in group.members], group.members[2]
    keys[2] = key_of(thief.credentials, thief.name, group.members[1].gate.keys.party.key, group.now)
    with pytest.raises(Refusal, match="two clients show one key"):
        shown_to_first(group, keys)


@pytest.mark.parametrize(
    ("forge", "message"),
    [
        (lambda g, k: key_of(credentials(g.ca, "c999"), "c999", k, g.now), "not on the roster"),
        (
            lambda g, k: key_of(credentials(pki.new_ca(), "c004"), "c004", k, g.now),
            "not from its CA",
        ),
        (lambda g, k: key_of(credentials(g.ca, "c004", "operator"), "c004", k, g.now), "role"),
        (lambda g, k: key_of(g.members[4].credentials, "c003", k, g.now), "another's key record"),
        (lambda g, k: key_of(g.members[4].credentials, "c004", k, g.now, "else"), "another's key"),
        (lambda g, k: key_of(g.members[4].credentials, "c004", k, g.now - 120), "expired"),
        (lambda g, k: key_of(g.members[4].credentials, "c004", bytes(32), g.now), "known secret"),
        (lambda g, k: key_of(g.members[4].credentials, "c004", k[:31], g.now), "not an X25519"),
        (lambda g, k: key_of(g.members[3].credentials, "c003", k, g.now), "each client once"),
        (lambda g, k: g.members[4].credentials.sign("ledger", g.members[4].key.body), "forged"),
    ],
)
def test_a_false_member_of_the_cohort_is_refused(group, forge, message):
    keys = [member.key for member in group.members[:4]] + [forge(group, os.urandom(32))]
    with pytest.raises(Refusal, match=message):
        shown_to_first(group, keys)


def test_a_cohort_must_be_sorted(group):
    with pytest.raises(Refusal, match="sorted"):
        shown_to_first(group, [member.key for member in reversed(group.members)])


def test_a_cohort_must_hold_the_clients_live_key(group):
    keys = [member.key for member in group.members]
    group.members[0].restart()
    with pytest.raises(Refusal, match="live key"):
        shown_to_first(group, keys)


def test_too_small_a_cohort_is_refused(group):
    with pytest.raises(Refusal, match="need a cohort of 3, not 2"):
        shown_to_first(group, [member.key for member in group.members[:2]])


def test_a_cohort_cannot_go_beyond_the_job(group):
    group.members[0].gate.open(group.offer(PRIVATE, clients=group.roster.clients[:3]))
    with pytest.raises(Refusal, match="beyond the job"):
        group.members[0].gate.cohort(pack([member.key for member in group.members]))


def test_too_small_a_c_is_refused(make_group):
    with pytest.raises(Refusal, match="guards against 2 colluders"):
        make_group(6).open(PRIVATE, colluders=1)
    with pytest.raises(Refusal, match="guards against 3 colluders"):
        make_group(6, Policy(max_colluders=3)).open(PRIVATE)


def test_an_exact_job_needs_the_owners_consent(make_group):
    with pytest.raises(Refusal, match="allowExact"):
        make_group(3, Policy()).open(EXACT)


def test_an_exact_job_cannot_lower_the_row_floor(group):
    with pytest.raises(Refusal, match="row floor of at least 10"):
        group.open(replace(EXACT, row_floor=1))


def test_an_exact_sum_needs_the_whole_roster(group):
    with pytest.raises(Refusal, match="whole roster, c004 too"):
        group.open(EXACT, clients=group.roster.clients[:4])
    group.open(EXACT)
    with pytest.raises(Refusal, match="whole roster, c004 too"):
        group.sum(Count(), group.members[:4])


def test_a_job_of_another_federation_or_with_a_stranger_is_refused(group):
    with pytest.raises(Refusal, match="another federation"):
        group.open(PRIVATE, federation="else")
    with pytest.raises(Refusal, match="does not hold 'zed'"):
        group.open(PRIVATE, clients=(*group.roster.clients, "zed"))


def test_each_round_checks_the_roster_and_the_keys_anew(group):
    group.open(PRIVATE)
    gate, view = group.members[0].gate, pack(group.show(Count(), sigma=SIGMA))
    whole = group.roster
    group.roster = Roster("test", {**whole.members, ("client", "c004"): []})
    with pytest.raises(Refusal, match="not from its CA"):
        gate.answer(view)
    group.roster = whole
    view = pack(group.show(Count(), sigma=SIGMA))
    group.now += KEY_SECONDS + 1
    with pytest.raises(Refusal, match="expired"):
        gate.answer(view)


@pytest.mark.parametrize("sigma", [0.0, 1.0, 2.0**30, 1e300])
def test_less_noise_than_was_reserved_is_refused(group, sigma):
    group.open(PRIVATE)
    with pytest.raises(Refusal, match="noise level is out of range|more than is left"):
        group.sum(Count(), sigma=sigma)
    assert group.members[0].ledger.standing.spent == 0


def test_a_job_cannot_reserve_more_than_its_stated_epsilon(group):
    with pytest.raises(Refusal, match="more than its epsilon of 3"):
        group.open(PRIVATE, cost=Cost(0.5))


def test_a_private_job_cannot_ask_a_query_without_a_bound(group):
    group.open(PRIVATE)
    with pytest.raises(Refusal, match="only in an exact job"):
        group.sum(exact_only(), sigma=SIGMA)


def test_a_private_job_cannot_pass_as_exact(group):
    data = group.offer(PRIVATE).replace(
        pack({"cost": group.terms.cost})[1:], pack({"cost": None})[1:]
    )
    with pytest.raises(Refusal, match="only a private job has a cost"):
        group.members[0].gate.open(data)


def test_queries_outside_the_closed_set_are_refused(group):
    group.open(EXACT)
    for data in (
        pack({"kind": "eval"}),
        pack({"kind": "count", "extra": 1}),
        b"\x80\x04.",
        pack(Batch(())),
    ):
        with pytest.raises(Refusal, match="the query"):
            group.members[0].gate.prepare(data)


def test_a_share_too_small_for_the_discrete_gaussian_is_refused(group, monkeypatch):
    # No budget pays for so little noise, so the ledger is taken out of the way.
    monkeypatch.setattr(group.members[0].ledger, "charge", lambda *_: None)
    group.open(PRIVATE)
    with pytest.raises(Refusal, match="noise level is out of range"):
        group.members[0].gate.answer(pack(group.show(Count(), sigma=3.0)))


def test_dp_sgd_cannot_be_slipped_into_a_job_per_person(make_group):
    group = make_group(3, Policy(person_column="id", max_rows_per_person=2))
    with pytest.raises(Refusal, match="DP-SGD protects rows"):
        group.open(replace(PRIVATE, rows_per_person=2), cost=Cost(0.01, Sgd(0.01, 5.0, 10)))


@pytest.mark.parametrize("bound", [0.0, -1.0, float("inf"), float("nan")])
def test_a_querys_bounds_must_be_positive_and_finite(group, bound):
    group.open(EXACT)
    with pytest.raises(Refusal, match="positive and finite"):
        group.members[0].gate.prepare(pack(replace(exact_only(), bound=bound)))
