"""What may happen in an honest federation passes, and what an auditor should know is reported."""

import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from msgspec.structs import replace

from fedxai_core.codec import digest, pack
from fedxai_core.errors import FedxaiError
from fedxai_core.spec import NetworkOptions
from fedxai_security.audit.log import Ended, read_record
from fedxai_security.audit.verify.bundle import Contents, make_bundle, make_head
from fedxai_security.audit.verify.faults import AuditError
from fedxai_security.audit.verify.findings import FLOORS, UNRELEASED
from fedxai_security.audit.verify.verify import job_behind
from fedxai_security.identity import pki
from fedxai_security.identity.chain import seal
from fedxai_security.identity.roster import IdentityError, Roster
from fedxai_security.ledger.entries import Charge
from fedxai_security.privacy.accounting import Cost, rho_of
from fedxai_security.secure_sum.views import View
from tests.security.audit.verify.history import chained, first_link
from tests.security.harness import EXACT, PRIVATE, credentials


def epsilon_of(part):
    """Of a default job whose rounds took this part of its rho, and whose opening took a floor."""
    return pytest.approx(Cost(rho_of(3, 1e-6) * (part + 5e-4)).epsilon(9e-7))


def test_each_epsilon_is_what_the_noise_levels_give(history):
    history.job("first")
    history.job("second", rounds=1)
    verdict, rho = history.verify(), rho_of(3, 1e-6)
    assert [job.epsilon for job in verdict.jobs] == [epsilon_of(0.75), epsilon_of(0.25)]
    budget = history.members[0].ledger.standing.budget
    lifetime = pytest.approx(budget.epsilon_after(rho * 1.001 * budget.order))
    assert [client.epsilon for client in verdict.clients] == [lifetime] * 4
    assert not verdict.warnings and not verdict.unchecked
    assert job_behind(history.models["second"], verdict) == ("second", False)


def test_an_exact_job_has_no_epsilon_and_ends_the_clients(past):
    verdict = past.verify()
    assert (verdict.jobs[2].epsilon, len(verdict.jobs[2].rounds)) == (None, 3)
    assert {(client.epsilon, client.exact_sums) for client in verdict.clients} == {(None, 3)}


def test_a_federation_that_has_done_nothing_passes(history):
    verdict = history.verify(history.bundle(receipts=[]))
    assert not verdict.jobs and [client.epsilon for client in verdict.clients] == [0] * 4


def test_it_says_what_it_cannot_check_without_heads(past):
    (line,) = past.verify(heads={}).unchecked
    assert "Whether the log is complete" in line
    heads = past.heads()
    del heads["c002"]
    (line,) = past.verify(heads=heads).unchecked
    assert "c002" in line and "c001" not in line


def test_an_old_head_confirms_nothing_new(history):
    history.job("first")
    heads = history.heads()
    history.job("second")
    assert history.verify(heads=heads).unchecked


def test_abandoned_rounds_are_paid_for_and_counted(history):
    first, *others = history.members
    history.start("job")
    history.round()
    history.round(answering=history.members[:2])
    history.round(members=others)
    first.restart()
    first.gate.open(pack(history.group.terms))
    history.round(0.2)
    history.finish()
    (job,) = history.verify().jobs
    assert job.unreleased == 1 and job.budget[UNRELEASED] == pytest.approx(0.2495 / 0.9505)
    assert job.budget[FLOORS] == pytest.approx(0.0025 / 0.9505)
    assert job.epsilon == epsilon_of(0.95)


def test_an_exact_job_may_lose_a_client_for_a_while(history):
    history.start("job", EXACT)
    history.round()
    history.round(answering=history.members[:2])
    history.members[3].restart()
    history.members[3].gate.open(pack(history.group.terms))
    history.round()
    history.finish()
    assert [round.number for round in history.verify().jobs[0].rounds] == [1, 3]


def test_a_job_may_be_running_or_cancelled_in_the_queue(history):
    history.start("job")
    history.round()
    history.records.append(Ended("queued", "cancelled"))
    bundle = history.bundle()
    history.round(answering=history.members)
    (job,) = history.verify(bundle).jobs
    assert (job.phase, job.unreleased, job.model) == ("running", 1, None)


@pytest.mark.parametrize("aggregator_saw_all", [True, False])
def test_a_restored_ledger_passes_and_is_reported(history, tmp_path, aggregator_saw_all):
    member = history.members[0]
    member.ledger.close()
    shutil.copytree(member.folder, tmp_path / "backup")
    member.start()
    history.start("job")
    history.round()
    history.receipts()
    for _ in range(2):
        history.round(answering=[member])
    if aggregator_saw_all:
        history.receipts()
    spent = member.ledger.standing.epsilon
    member.ledger.close()
    shutil.rmtree(member.folder)
    shutil.copytree(tmp_path / "backup", member.folder)
    member.start()
    verdict = history.verify()
    assert verdict.clients[0].epsilon == spent
    assert verdict.jobs[0].epsilon == epsilon_of(0.75)
    assert ["c000 restored its ledger" in line for line in verdict.warnings] == [True]


def test_a_ledger_started_anew_is_reported_and_added_to_the_old_one(history):
    history.job("first")
    member, before = history.members[0], history.verify().clients[0]
    member.ledger.close()
    shutil.rmtree(member.folder)
    member.start(anew=True)
    history.job("second")
    verdict = history.verify()
    after = verdict.clients[0]
    assert (after.ledgers, after.epsilon) == (2, verdict.clients[1].epsilon)
    assert after.epsilon > before.epsilon
    assert ["c000 started its ledger anew" in line for line in verdict.warnings] == [True]


def test_a_job_that_the_aggregator_lost_passes_only_if_the_auditor_names_it(past):
    bundle = past.bundle(past.records[10:], models={"third": past.models["third"]})
    with pytest.raises(AuditError, match="truncated: .* 'second'"):
        past.verify(bundle, lost=["first"])
    verdict = past.verify(bundle, lost=["first", "second"])
    assert len(verdict.warnings) == 2
    assert verdict.clients[0].share_used == past.verify().clients[0].share_used > 0


def test_a_certificate_is_judged_at_the_time_of_signing(history):
    year_ago = datetime.now(UTC) - timedelta(days=365)
    ca = pki.new_ca(now=year_ago)
    aggregator = {("aggregator", "aggregator"): x509.load_pem_x509_certificates(ca.public)}
    rosters = [Roster("test", {**history.roster.members, **aggregator})]
    old = credentials(ca, "aggregator", "aggregator", days=30, now=year_ago)
    history.signer = credentials(ca, "aggregator", "aggregator")
    history.job("job")

    def verify(signed_at, version=2):
        log = [first_link(history.records[0], old, signed_at, version)]
        log += chained(history.records[1:], history.signer, after=read_record(log[0]))
        return history.verify(history.bundle(log=log), rosters=rosters)

    assert not verify(year_ago.timestamp()).warnings
    for outside in (time.time(), year_ago.timestamp() - 86400):
        with pytest.raises(AuditError, match="forged: entry 1 of the log is dated"):
            verify(outside)
        (warning,) = verify(outside, version=1).warnings
        assert "outside the dates of its certificate" in warning


def test_an_entry_outside_the_dates_of_its_ca_is_reported(history):
    early = credentials(
        history.group.ca, "aggregator", "aggregator", now=datetime.now(UTC) - timedelta(days=9)
    )
    log = [first_link(Ended("queued", "cancelled"), early, time.time() - 8 * 86400)]
    (warning,) = history.verify(history.bundle(log=log)).warnings
    assert "outside the dates of its CA" in warning


@pytest.mark.parametrize(("shift", "why"), [(-86400, "not valid until"), (4e8, "expired")])
def test_nobody_signs_outside_the_dates_of_their_certificate(past, shift, why):
    signer, now = past.signer, time.time() + shift
    for sign in (
        lambda: seal(Ended("job", "failed"), None, signer, "log", now),
        lambda: make_bundle(Contents([], [], {}), signer, now),
        lambda: make_head([b""], signer, now),
    ):
        with pytest.raises(IdentityError, match=why):
            sign()


def test_the_model_of_a_lost_job_is_known_though_its_name_was_used_again(history):
    history.job("job")
    lost = history.models["job"]
    history.records.clear()
    history.job("job")
    with pytest.raises(AuditError, match="truncated: .*another has its name.*--lost"):
        history.verify()
    verdict = history.verify(lost=["job"])
    assert job_behind(lost, verdict) == ("job", True)
    assert job_behind(history.models["job"], verdict) == ("job", False)
    assert "an earlier job named 'job'" in verdict.warnings[0]


def test_a_replaced_ca_vouches_for_the_past_only(history):
    history.job("first")
    member, ca, stolen = history.members[0], pki.new_ca(), history.heads()
    member.credentials = credentials(ca, member.name)
    replaced = {("client", member.name): x509.load_pem_x509_certificates(ca.public)}
    today = Roster("test", {**history.roster.members, **replaced})
    with pytest.raises(AuditError, match="forged: .* give the earlier roster too"):
        history.verify(rosters=[today])
    assert not history.verify(rosters=[today, history.roster]).unchecked
    with pytest.raises(AuditError, match="forged: the head c000"):
        history.verify(heads=stolen, rosters=[today, history.roster])


def test_an_earlier_roster_must_be_of_the_same_federation(past):
    with pytest.raises(FedxaiError, match="federations differ"):
        past.verify(rosters=[past.roster, Roster("else", past.roster.members)])


def test_a_member_that_has_left_needs_the_earlier_roster(past):
    members = {key: cas for key, cas in past.roster.members.items() if key[1] != "c003"}
    today = Roster("test", members)
    with pytest.raises(AuditError, match="forged: .*c003.* give the earlier roster too"):
        past.verify(rosters=[today])
    warnings = past.verify(rosters=[today, past.roster]).warnings
    assert warnings == ("c003 is no longer on the roster.",)


def test_a_model_that_the_log_and_the_clients_do_not_both_know_is_reported(history):
    history.start("unsigned")
    history.round()
    history.models["unsigned"] = model = history.model()
    history.records.append(Ended("unsigned", "succeeded", digest(model)))
    history.job("disowned")
    history.records[-1] = Ended("disowned", "failed")
    del history.models["disowned"]
    unsigned, disowned = history.verify().warnings
    assert "No client signed for" in unsigned and "shows as failed" in disowned


def test_the_formats_are_fixed(history):
    contents = Contents([b"a"], [b"bc"], {"j": b"m"})
    sizes = [number.to_bytes(8) for number in range(3)]
    parts = sizes[1], sizes[1], b"a", sizes[1], sizes[2], b"bc"
    assert contents.digest() == digest(b"".join([*parts, sizes[2], sizes[1], b"j", sizes[1], b"m"]))
    assert make_bundle(contents, history.signer, time.time()).startswith(
        b"\x84\xa6format\xadfedxai-bundle\xa7version\x01\xa8contents\x83\xa3log\x91\xc4\x01a"
    )
    assert history.heads()["c000"].startswith(b"\x83\xa6format\xabfedxai-head\xa7version\x01")


@pytest.fixture
def sgd(history):
    """A job of two rounds of DP-SGD. The ledgers are charged as the gate does, without torch."""
    spec = replace(PRIVATE, method="fedavg", network=NetworkOptions(rounds=2))
    history.start("job", spec)
    terms = history.group.terms

    def train(number, paying=history.members, **changes):
        cost = Cost(terms.floor, replace(terms.cost.sgd, steps=8, **changes))
        charge = Charge("train", query := bytes([number]), cost, floor=terms.floor, delta=1e-12)
        for member in paying:
            member.ledger.charge(digest(pack(terms)), charge, 1e-8)
        return pack(View(terms=digest(pack(terms)), round=number, query=query, cohort=b""))

    return train


def test_dp_sgd_is_recomputed_and_a_client_may_run_out_of_steps(history, sgd):
    restarted, *others = history.members
    sgd(1, [restarted])
    history.release(sgd(1), "train", history.members)
    history.release(sgd(2, others), "train", history.members)
    history.finish()
    (job,) = history.verify().jobs
    terms = history.group.terms
    assert job.epsilon == pytest.approx(Cost(3 * terms.floor, terms.cost.sgd).epsilon(9e-7))
    assert job.budget == pytest.approx({"train": 1, FLOORS: 0}, abs=0.01)


def test_an_update_that_a_client_had_steps_for_must_be_paid(history, sgd):
    history.release(sgd(1, history.members[1:]), "train", history.members)
    with pytest.raises(AuditError, match="uncharged: no receipt of c000"):
        history.verify()


def test_dp_sgd_must_have_the_noise_that_was_reserved(history, sgd):
    sgd(1, noise_multiplier=history.group.terms.cost.sgd.noise_multiplier * 0.9)
    with pytest.raises(AuditError, match="overspent: .* did not reserve"):
        history.verify()
