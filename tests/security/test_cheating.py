"""A cheating aggregator or peer gets a refusal, or noise."""

import os

import numpy as np
import pytest
from msgspec.structs import replace

from fedxai_core.codec import digest, pack, unpack
from fedxai_core.errors import FedxaiError
from fedxai_core.queries.base import Block
from fedxai_core.queries.columns import Histograms
from fedxai_core.queries.count import Count
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Roster
from fedxai_security.policy import Policy, Refusal
from fedxai_security.privacy.accounting import Cost
from fedxai_security.secure_sum.keys import KEY_SECONDS, KeyRing, MaskKey
from tests.security.harness import EXACT, PRIVATE, credentials, exact_only

SMALL = 2**22  # a sensitivity that costs little
KEM_KEY = KeyRing("any").party.kem_key


def key_of(signer, name, key, now, federation="test", kem_key=KEM_KEY):
    return signer.sign("key", pack(MaskKey(federation, name, key, kem_key, now + 60)))


def shown_to_first(group, keys):
    group.open(PRIVATE)
    group.members[0].gate.cohort(pack(keys), group.members[0].credentials)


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
    member, view = group.members[0], pack(group.show(Count(), sensitivity=SMALL))
    first, spent = member.gate.answer(view).tobytes(), member.ledger.standing.spent
    assert member.gate.answer(view).tobytes() == first
    assert member.ledger.standing.spent == spent > 0


def test_a_replayed_round_is_refused_also_after_the_job_is_opened_again(group):
    terms = group.open(PRIVATE)
    gate, old = group.members[0].gate, pack(group.show(Count(), sensitivity=SMALL))
    gate.answer(old)
    gate.answer(pack(group.show(Count(), sensitivity=SMALL)))
    with pytest.raises(Refusal, match="round 1 does not follow round 2"):
        gate.answer(old, pack(Count()))
    gate.close()
    gate.open(terms)
    gate.prepare(pack(Count()), SMALL)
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
    gate, view = group.members[0].gate, pack(group.show(Count(), sensitivity=SMALL))
    gate.close()
    for call, data in (gate.prepare, pack(Count())), (gate.answer, view):
        with pytest.raises(Refusal, match="no job is open"):
            call(data)
    gate.open(terms)
    with pytest.raises(Refusal, match="before its query"):
        gate.answer(view)


def test_a_refused_cohort_leaves_none_in_force(group):
    group.open(PRIVATE)
    gate, view = group.members[0].gate, pack(group.show(Count(), sensitivity=SMALL))
    with pytest.raises(Refusal):
        gate.cohort(pack([]), group.members[0].credentials)
    with pytest.raises(Refusal, match="not been told the cohort"):
        gate.answer(view)


def test_nothing_is_charged_to_a_job_that_the_ledger_has_closed(group):
    group.open(PRIVATE)
    member, view = group.members[0], pack(group.show(Count(), sensitivity=SMALL))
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
        (
            lambda g, k: key_of(g.members[4].credentials, "c004", k, g.now, kem_key=b""),
            "lacks an ML",
        ),
        (
            lambda g, k: key_of(g.members[4].credentials, "c004", k, g.now, kem_key=b"\xff" * 1184),
            "ML-KEM key of 'c004' is not valid",
        ),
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
        group.introduce()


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
    gate, view = group.members[0].gate, pack(group.show(Count(), sensitivity=SMALL))
    whole = group.roster
    group.roster = Roster("test", {**whole.members, ("client", "c004"): []})
    with pytest.raises(Refusal, match="not from its CA"):
        gate.answer(view)
    group.roster = whole
    gate.cohort(group.introduce(), group.members[0].credentials)
    view = pack(group.show(Count(), sensitivity=SMALL))
    group.now += KEY_SECONDS + 1
    with pytest.raises(Refusal, match="expired"):
        gate.answer(view)


@pytest.mark.parametrize("sensitivity", [0, 2**27, 2**30])
def test_less_noise_than_was_reserved_is_refused(group, sensitivity):
    group.open(PRIVATE)
    spent = group.members[0].ledger.standing.spent
    with pytest.raises(Refusal, match="sensitivity is out of range|more than is left"):
        group.sum(Count(), sensitivity=sensitivity)
    assert group.members[0].ledger.standing.spent == spent


def test_a_view_cannot_pay_for_another_sensitivity_than_was_prepared(group):
    group.open(PRIVATE)
    view = group.show(Count(), sensitivity=4 * SMALL)
    for changed in (
        replace(view, sensitivity=SMALL),
        replace(view, sigma=1.0),
        replace(view, version=1),
    ):
        with pytest.raises(Refusal, match="another round"):
            group.members[0].gate.answer(pack(changed))


def test_a_prepared_answers_noise_serves_one_view_only(group):
    group.open(PRIVATE)
    gate, view = group.members[0].gate, group.show(Count(), sensitivity=SMALL)
    gate.answer(pack(view))
    with pytest.raises(Refusal, match="before its query"):
        gate.answer(pack(replace(view, round=view.round + 1)))


def test_a_job_of_the_version_before_is_refused(group):
    with pytest.raises(Refusal, match="before an upgrade"):
        group.open(PRIVATE, version=1)


def test_one_job_cannot_take_more_than_the_owner_allows_it(make_group):
    group = make_group(3)
    for spec in replace(PRIVATE, epsilon=3.1), replace(PRIVATE, delta=1e-3):
        with pytest.raises(Refusal, match="maxJobEpsilon"):
            group.open(spec)
    make_group(3, Policy(max_job_epsilon=5)).open(replace(PRIVATE, epsilon=5))


def test_a_job_cannot_reserve_more_than_its_stated_epsilon(group):
    with pytest.raises(Refusal, match="more than its epsilon of 3"):
        group.open(PRIVATE, cost=Cost(0.5))


def test_a_private_job_cannot_ask_a_query_without_a_bound(group):
    group.open(PRIVATE)
    with pytest.raises(Refusal, match="only in an exact job"):
        group.sum(exact_only(), sensitivity=SMALL)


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
        pack(Histograms(())),
    ):
        with pytest.raises(Refusal, match="the query"):
            group.members[0].gate.prepare(data)


@pytest.mark.parametrize("bound", [0.0, -1.0, float("inf"), float("nan")])
def test_a_querys_bounds_must_be_positive_and_finite(group, bound, monkeypatch):
    group.open(EXACT)
    monkeypatch.setattr(Count, "blocks", lambda _: (Block((1, 1, 1), bound),))
    with pytest.raises(Refusal, match="positive and finite"):
        group.members[0].gate.prepare(pack(Count()))
