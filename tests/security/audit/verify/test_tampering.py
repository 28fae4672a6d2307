"""Each way of doctoring the evidence fails by name: done on the way, or by the aggregator itself,
which signs its log again."""

import time
from contextlib import suppress

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from fedxai_core.codec import digest, pack, unpack
from fedxai_security.audit.log import Ended, Started, read_record
from fedxai_security.audit.verify.bundle import make_head, read_bundle
from fedxai_security.audit.verify.faults import AuditError
from fedxai_security.audit.verify.verify import job_behind
from fedxai_security.gate import Gate
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Signed
from fedxai_security.ledger.entries import read_entry
from fedxai_security.privacy.accounting import Cost, cost_of
from fedxai_security.secure_sum.views import Terms, View
from tests.security.audit.verify.history import chained, first_link
from tests.security.harness import PRIVATE, credentials


def fails(message):
    return pytest.raises(AuditError, match=message)


def doctored(history, **changes):
    """With parts changed by someone who holds no key. Each change is a function of the old part."""
    bundle = read_bundle(history.bundle())
    parts = {name: change(getattr(bundle.contents, name)) for name, change in changes.items()}
    return pack(replace(bundle, contents=replace(bundle.contents, **parts)))


def changed(items, place, item):
    return [*items[:place], item, *items[place + 1 :]]


def reworded(data):
    signed = unpack(data, Signed, "it")
    return pack(replace(signed, body=signed.body.replace(b"count", b"mount")))


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("log", lambda log: changed(log, 1, reworded(log[1])), "edited: entry 2 of the log"),
        ("log", lambda log: [log[0], log[2], log[1], *log[3:]], "reordered: entry 3 stands"),
        ("log", lambda log: [*log, log[-1]], "reordered: entry 15 stands"),
        ("log", lambda log: log[5:], "truncated: entry 1 of the log is missing"),
        ("log", lambda log: log[:5] + log[10:], "truncated: entry 6 of the log is missing"),
        ("log", lambda log: log[:-1], "truncated: the log has 14 of 15 entries"),
        ("log", lambda log: [], "truncated: the log has 0 of 15 entries"),
        ("receipts", lambda rs: changed(rs, 4, reworded(rs[4])), "edited: receipt 5"),
        ("receipts", lambda rs: rs[1:], "truncated: the ledger of c000 lacks its first"),
        ("receipts", lambda rs: rs[:2] + rs[3:], "truncated: the ledger of c000 lacks entry 3"),
        ("receipts", lambda rs: rs[:-1], "edited: the bundle is not the one"),
        ("models", lambda m: m | {"first": m["second"]}, "swapped: the model of the job 'first'"),
        ("models", lambda m: m | {"fourth": m["first"]}, "swapped: .* no job in the log made"),
        ("models", lambda m: {}, "truncated: the bundle lacks the model"),
    ],
)
def test_a_change_on_the_way_fails_even_without_heads(past, part, change, message):
    with fails(message):
        past.verify(doctored(past, **{part: change}), heads={})


def test_a_job_that_names_a_stranger_fails(history):
    terms = history.group.offer(PRIVATE, clients=(*history.roster.clients, "zed"))
    with fails("forged: .* names 'zed', not on the roster"):
        history.verify(history.bundle([Started("job", terms, "operator")]))


def louder(record):
    view = unpack(record.view, View, "it")
    return replace(record, view=pack(replace(view, sensitivity=view.sensitivity // 10)))


def at(place, **fields):
    return lambda records: changed(records, place, replace(records[place], **fields))


def without(place):
    return lambda records: records[:place] + records[place + 1 :]


THREE = ("c000", "c001", "c002")


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda r: r[5:], "truncated: c000 took part in a job 'first'"),
        (lambda r: r[:5] + r[10:], "truncated: c000 took part in a job 'second'"),
        (lambda r: r[:10], "truncated: c000 took part in a job 'third'"),
        (lambda r: r[:-1], "truncated: c000 saw the job 'third' end"),
        (without(0), "truncated: the log lacks the start of the job 'first'"),
        (without(2), "truncated: the log lacks round 2 of the job 'first'"),
        (without(3), "truncated: c000 paid for a round"),
        (without(4), "truncated: .* the job 'first' has no end"),
        (without(13), "truncated: c000 answered more rounds"),
        (lambda r: r[5:10] + r[:5] + r[10:], "reordered: c000 ran the jobs in another order"),
        (lambda r: [r[0], r[2], r[1], *r[3:]], "reordered: .* round 1 follows round 2"),
        (lambda r: [*r, r[1]], "reordered: .* returns to the job 'first'"),
        (lambda r: [r[0], r[1], *r[1:]], "edited: the job 'first' has one round twice"),
        (lambda r: changed(r, 1, louder(r[1])), "uncharged: no receipt of c000 pays for round 1"),
        (lambda r: at(1, view=r[6].view)(r), "edited: .* the view of another job"),
        (at(1, cohort=THREE), "edited: .* disagree on the query or noise"),
        (at(1, cohort=("c001", "c002", "c003")), "edited: c000 answered round 1"),
        (at(1, cohort=THREE[:2]), "edited: .* would have refused"),
        (at(11, cohort=THREE), "edited: .* would have refused"),
        (at(1, query="moments"), "edited: .* disagree on the query"),
        (at(0, job="other"), "edited: entry 1 of the log is of another job"),
        (at(1, seconds=float("nan")), "malformed: entry 2"),
    ],
)
def test_a_log_that_the_aggregator_rewrites_fails_against_the_heads(past, rewrite, message):
    with fails(message):
        past.verify(past.bundle(rewrite(past.records), receipts=[]))


@pytest.mark.parametrize(("place", "job"), [(1, 0), (11, 2)])
def test_a_round_that_could_have_been_abandoned_is_still_counted(past, place, job):
    found = past.verify(past.bundle(without(place)(past.records))).jobs[job]
    assert (found.unreleased, found.epsilon) == (1, past.verify().jobs[job].epsilon)


def test_a_lower_claim_than_the_clients_were_offered_fails(past):
    terms = unpack(past.records[0].terms, Terms, "it")
    modest = pack(replace(terms, spec=replace(terms.spec, epsilon=1)))
    with fails("edited: entry 2 of the log has the view of another job"):
        past.verify(past.bundle(at(0, terms=modest)(past.records)))


def test_only_heads_show_that_the_newest_job_was_left_out(history):
    history.job("shown")
    bundle = history.bundle()
    history.job("hidden")
    assert history.verify(bundle, heads={}).unchecked
    with fails("truncated: c000 took part in a job 'hidden' that the log lacks"):
        history.verify(bundle)


def test_rounds_with_other_cohorts_cannot_change_places(history):
    history.start("job")
    history.round(members=history.members[:3])
    history.round()
    history.finish()
    start, first, second, end = history.records
    with fails("reordered: c000 answered the job 'job' in another order"):
        history.verify(history.bundle([start, second, first, end]))


@pytest.mark.parametrize(("first", "job"), [(0, "first"), (10, "third")])
def test_a_release_needs_receipts(past, first, job):
    with fails(f"uncharged: .*{job}.*c000|uncharged: .*c000.*{job}"):
        past.verify(past.bundle(past.records[first : first + 5], receipts=[]), heads={})


def test_a_log_signed_by_anyone_but_the_aggregator_is_forged(past):
    stranger = credentials(pki.new_ca(), "aggregator", "aggregator")
    for signer, why in (
        (stranger, "not from its CA"),
        (past.members[0].credentials, "role client"),
    ):
        with fails(f"forged: entry 1 of the log: .*{why}"):
            past.verify(past.bundle(log=chained(past.records, signer)))
    bundle = read_bundle(past.bundle())
    with fails("forged: the bundle's seal"):
        past.verify(pack(replace(bundle, seal=stranger.sign("head", bundle.seal.body))))


def test_entries_of_two_logs_do_not_make_one(past):
    one, other = (chained(past.records, past.signer) for _ in range(2))
    with fails("forged: the log holds entries of another log"):
        past.verify(past.bundle(log=one[:5] + other[5:]))
    fork = chained(past.records[1:], past.signer, after=read_record(one[0]))
    with fails("edited: entry 6 of the log does not follow"):
        past.verify(past.bundle(log=[*one[:5], *fork[4:]]))


def test_the_aggregator_cannot_write_receipts_or_heads(past):
    entries, impostor = past.members[0].ledger.entries(0), credentials(pki.new_ca(), "c000")
    forged = chained([read_entry(entry).link.record for entry in entries], impostor, "ledger")
    with fails("forged: receipt 1"):
        past.verify(past.bundle(receipts=forged))
    for signer in (impostor, past.signer, past.members[1].credentials):
        with fails("forged: the head h"):
            past.verify(heads={"h": make_head(entries, signer, time.time())})


def test_a_model_swapped_along_with_its_hash_is_not_the_one_the_clients_saw(past):
    model = past.models["second"]
    records = changed(past.records, 4, Ended("first", "succeeded", digest(model)))
    with fails("swapped: .* not the one c000 signed for"):
        past.verify(past.bundle(records, models=past.models | {"first": model}))
    with fails("swapped: no job in the log made the model"):
        job_behind(model + b" ", past.verify())


@pytest.mark.parametrize(
    "lie",
    [{"epsilon": 1}, {"delta": 1e-9}, {"unit": "person"}, {"colluders": 2}, {"smallest_cohort": 9}],
)
def test_a_model_cannot_state_a_better_guarantee(history, lie):
    history.start("job")
    history.round()
    history.finish(history.model(**lie))
    with fails("overspent: the model of the job 'job' states another guarantee"):
        history.verify()


def test_a_model_of_another_method_is_swapped(history):
    history.start("job")
    history.round()
    history.finish(history.model().replace(b'"tsk"', b'"merge"'))
    with fails("swapped: .* another schema or method"):
        history.verify()


def test_a_job_that_costs_more_than_it_claims_fails(history, monkeypatch):
    monkeypatch.setattr("fedxai_security.policy.Policy.admit", lambda *_: None)
    monkeypatch.setattr("fedxai_security.audit.testbed.cost_of", lambda _: cost_of(PRIVATE))
    history.job("job", replace(PRIVATE, epsilon=1))
    with fails("overspent: the job 'job' claims epsilon 1, and cost"):
        history.verify()


def halved(value, field):
    return replace(value, **{field: getattr(value, field) / 2})


@pytest.mark.parametrize(
    ("place", "lie", "message"),
    [
        (4, lambda e: replace(e, charge=replace(e.charge, honest=1)), "misstates what the job"),
        (4, lambda e: replace(e, charge=replace(e.charge, honest=0)), "a sum without noise"),
        (4, lambda e: replace(e, charge=replace(e.charge, delta=0.0)), "a bad floor"),
        (4, lambda e: replace(e, account=halved(e.account, "delta")), "misstates what the job"),
        (4, lambda e: replace(e, standing=halved(e.standing, "spent")), "add up to"),
        (4, lambda e: replace(e, standing=halved(e.standing, "delta_spent")), "its delta"),
        (4, lambda e: standing(e, unit="person"), "under another unit"),
        (4, lambda e: standing(e, spent_before_change=e.standing.spent), "under another unit"),
        (4, lambda e: standing(e, lost_ledgers=1), "what earlier ledgers spent"),
        (4, lambda e: budgeted(e, set_aside=0.0), "beyond the budget"),
        (-1, lambda e: replace(e, standing=replace(e.standing, exact_sums=0)), "forgets an exact"),
        (4, lambda e: budgeted(e, order=2), "changes the order"),
        (4, lambda e: budgeted(e, epsilon=1), "beyond the budget"),
    ],
)
def test_a_ledger_that_does_not_add_up_fails(past, place, lie, message):
    member = past.members[0]
    entries = [read_entry(entry).link.record for entry in member.ledger.entries(0)]
    entries[place] = lie(entries[place])
    with fails(f"overspent: entry .* of the ledger of c000 .*{message}"):
        past.verify(past.bundle(receipts=chained(entries, member.credentials, "ledger")))


def standing(entry, **fields):
    return replace(entry, standing=replace(entry.standing, **fields))


def budgeted(entry, **fields):
    return standing(entry, budget=replace(entry.standing.budget, **fields))


@pytest.mark.parametrize("free", ["open", "count"])
def test_a_computation_that_paid_no_floor_fails(history, monkeypatch, free):
    pay = Gate._pay

    def cheaply(gate, job, charge, floor):
        if charge.query != free or charge.sensitivity:
            pay(gate, job, charge, floor=charge.query != free)

    monkeypatch.setattr(Gate, "_pay", cheaply)
    history.job("job")
    with fails("uncharged: c000 computed round 1 .* without paying its floors"):
        history.verify()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"limit": None}, "a charge in an exact job"), ({"limit": Cost(9)}, "on other terms")],
)
def test_a_ledger_must_have_the_terms_of_the_log(past, change, message):
    member = past.members[0]
    first, policy, *entries = (read_entry(entry).link.record for entry in member.ledger.entries(0))
    entries = [replace(e, account=replace(e.account, **change)) for e in entries[:6]]
    with fails(f"edited: .*{message}"):
        receipts = chained([first, policy, *entries], member.credentials, "ledger")
        past.verify(past.bundle(receipts=receipts), heads={})


def test_a_client_cannot_be_in_a_job_that_leaves_it_out(history):
    terms = history.group.offer(PRIVATE, clients=THREE)
    history.members[3].ledger.reserve("job", digest(terms), history.group.terms.cost)
    with fails("edited: c003 took part in the job 'job', which leaves it out"):
        history.verify(history.bundle([Started("job", terms, "operator")]))


def test_an_entry_needs_a_real_date(past):
    with fails("forged: entry 1 of the log has no real date"):
        past.verify(past.bundle(log=[first_link(past.records[0], past.signer, float("nan"))]))


def test_a_ledger_with_two_pasts_fails(past):
    member = past.members[0]
    first, second, *rest = map(read_entry, member.ledger.entries(0))
    fork = chained([second.link.record], member.credentials, "ledger", after=first)
    with fails("forged: the ledger of c000 has two entries numbered 2"):
        past.verify(past.bundle(receipts=fork))
    with fails("edited: entry 3 of the ledger of c000 does not follow"):
        past.verify(past.bundle(receipts=[first.data, *fork, rest[0].data]), heads={})


def test_other_files_and_versions_are_named(past):
    with fails("malformed: the bundle: it is a 'fedxai-head' file"):
        past.verify(past.heads()["c000"])
    with fails("malformed: the bundle: it has format version 2.*upgrade"):
        past.verify(pack(replace(read_bundle(past.bundle()), version=2)))


def test_an_error_quotes_no_control_characters(past):
    with fails(r"unknown field `\\x1b\[2J`"):
        past.verify(pack({"format": "fedxai-bundle", "version": 1, "\x1b[2J": 0}))


@pytest.fixture(scope="module")
def files(past):
    return {"bundle": past.bundle(), **past.heads()}


@given(st.lists(st.integers(0, 14), max_size=16), st.permutations(range(15)), st.booleans())
def test_no_other_arrangement_of_the_records_passes(past, files, picked, shuffled, whole):
    order = shuffled if whole else picked
    assume(order != list(range(15)))
    heads = {"c000": files["c000"]}
    with pytest.raises(AuditError):
        past.verify(past.bundle([past.records[place] for place in order], receipts=[]), heads)


@settings(max_examples=300)
@given(st.sampled_from(["bundle", "c000"]), st.randoms(use_true_random=True), st.binary(max_size=4))
def test_no_damaged_file_passes_or_crashes(past, files, name, random, patch):
    place, data = random.randrange(len(files[name])), files[name]
    data = data[:place] + patch + data[place + random.choice([len(patch), 1, 2**30]) :]
    assume(data != files[name])
    given = files | {name: data}
    with pytest.raises(AuditError):
        past.verify(given["bundle"] or b"\0", {"c000": given["c000"]})


@settings(max_examples=200)
@given(st.booleans(), st.randoms(use_true_random=True))
def test_no_nonsense_that_is_properly_signed_crashes(past, in_log, random):
    """The signature is made after the damage, so the damage reaches the checks behind it."""
    member = past.members[0]
    signer, purpose = (past.signer, "log") if in_log else (member.credentials, "ledger")
    links = chained(past.records, signer) if in_log else member.ledger.entries(0)
    last = random.randrange(len(links))
    body = bytearray(unpack(links[last], Signed, "it").body)
    body[random.randrange(len(body))] = random.choice([0, 1, 0x7F, 0xC0, 0xFF])
    links = [*links[:last], pack(signer.sign(purpose, bytes(body)))]
    parts = {"log": links, "receipts": []} if in_log else {"receipts": links}
    with suppress(AuditError):
        assert past.verify(past.bundle(**parts, models={}), heads={}).unchecked
