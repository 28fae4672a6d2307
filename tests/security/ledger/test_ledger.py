"""The budget cannot be beaten, and spent epsilon never falls."""

import math
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError
from fedxai_core.queries.count import Count
from fedxai_core.schema import Rows
from fedxai_security.audit.testbed import slots_of
from fedxai_security.durable.database import NeedsOwner
from fedxai_security.ledger.anchor import FileAnchor
from fedxai_security.ledger.entries import Charge
from fedxai_security.ledger.ledger import FILE, Ledger, read_ledger
from fedxai_security.policy import Policy, Refusal
from fedxai_security.privacy import noise
from fedxai_security.privacy.accounting import Cost, Sgd
from tests.security.harness import EXACT, PRIVATE, SCHEMA, some_rows


@pytest.fixture
def group(make_group):
    return make_group(3)


def spend(group, part):
    """One round that costs this part of the open job. The floors come out of it."""
    rho = group.terms.cost.rho * part - 3 * group.terms.floor
    return group.sum(Count(), sensitivity=group.sensitivity(rho))


def copy_of(member, to):
    member.ledger.close()
    shutil.copytree(member.folder, to)
    member.start()


def restore(member, backup):
    member.ledger.close()
    shutil.rmtree(member.folder)
    shutil.copytree(backup, member.folder)
    member.start()


def twin_of(member, folder):
    anchor = FileAnchor(member.bed.folder / "anchors" / member.name)
    return Ledger(folder, anchor, member.policy, lambda: member.credentials)


def test_the_default_budget_holds_eight_default_jobs(group):
    ledger = group.members[0].ledger
    assert (ledger.standing.epsilon, ledger.standing.share_used) == (0, 0)
    for left in range(8, 0, -1):
        assert ledger.standing.jobs_left == left
        group.open(PRIVATE)
        spend(group, 1)
    assert 9.5 < ledger.standing.epsilon <= 10
    with pytest.raises(Refusal, match="96% of the budget used, 0 default jobs left"):
        group.open(PRIVATE)


def test_a_dry_run_costs_nothing_and_an_unused_reservation_only_its_floor(group):
    member = group.members[0]
    head = member.ledger.head
    member.gate.check(group.offer(PRIVATE))
    assert member.ledger.head == head
    for _ in range(20):
        group.open(PRIVATE)
    assert member.ledger.standing.spent == pytest.approx(20 * 4 * group.terms.floor)


def test_retries_and_faked_drop_outs_are_charged_up_to_the_reservation(group):
    group.open(PRIVATE)
    for _ in range(4):
        spend(group, 0.25)
    with pytest.raises(Refusal, match="more than is left"):
        spend(group, 0.01)


def test_a_job_gets_its_reservation_once_however_often_it_is_opened(group):
    terms = group.open(PRIVATE)
    spend(group, 0.75)
    for member in group.members:
        member.gate.close()
        member.restart()
        member.gate.open(terms)
    with pytest.raises(Refusal, match="more than is left"):
        spend(group, 0.5)
    spend(group, 0.25)


def test_the_charge_is_on_disk_and_anchored_before_the_noise_is_drawn(group, monkeypatch):
    def killed():
        raise KeyboardInterrupt

    group.open(PRIVATE)
    monkeypatch.setattr(noise, "sampler", killed)
    with pytest.raises(KeyboardInterrupt):
        spend(group, 0.5)
    member = group.members[0]
    charge = read_ledger(member.folder)[-1]
    assert charge.link.record.standing.spent > 0
    assert member.anchor.read() == charge.data


@pytest.mark.parametrize("spec", [PRIVATE, EXACT])
def test_nothing_is_answered_while_the_anchor_cannot_be_written(group, monkeypatch, spec):
    def full(_):
        raise OSError("No space left on device")

    group.open(spec)
    monkeypatch.setattr(group.members[0].anchor, "write", full)
    for _ in range(2):
        with pytest.raises(Refusal, match="No space left"):
            group.sum(Count()) if spec.exact else spend(group, 0.1)


def test_one_process_at_a_time(group):
    member = group.members[0]
    with pytest.raises(FedxaiError, match="another process"):
        Ledger(member.folder, member.anchor, member.policy, lambda: member.credentials)


def test_a_deleted_ledger_stops_the_client_until_its_owner_starts_anew(group):
    member = group.members[0]
    with pytest.raises(FedxaiError, match="only a lost one"):
        member.restart(anew=True)
    shutil.rmtree(member.folder)
    with pytest.raises(FedxaiError, match="ledger has gone"):
        member.start()
    member.start(anew=True)
    member.restart()
    assert member.ledger.standing.jobs_left == 8


def test_a_new_ledger_remembers_what_the_lost_ones_spent(group):
    member = group.members[0]
    for lost in (1, 2):
        group.open(PRIVATE)
        spend(group, 1)
        total = member.ledger.standing.total_epsilon
        member.ledger.close()
        shutil.rmtree(member.folder)
        member.start(anew=True)
        standing = member.ledger.standing
        assert (standing.epsilon, standing.lost_ledgers) == (0, lost)
        assert standing.total_epsilon == pytest.approx(total)
    assert total > 5


@pytest.mark.parametrize("used", [False, True])
def test_a_ledger_without_its_anchor_waits_for_its_owner(group, tmp_path, used):
    member = group.members[0]
    with pytest.raises(FedxaiError, match="no loss to accept"):
        member.restart(without_anchor=True)
    member.start()
    if used:
        group.open(PRIVATE)
    (group.folder / "anchors" / member.name).unlink()
    with pytest.raises(NeedsOwner, match="accept-lost-anchor"):
        member.restart()
    member.start(without_anchor=True)
    member.restart()
    last = read_ledger(member.folder)[-1].link.record
    assert (last.kind, last.standing.changes, last.standing.spent > 0) == ("anchor", 1, used)


def test_a_first_start_that_never_reached_its_anchor_goes_on(group, tmp_path, monkeypatch):
    member, anchor = group.members[0], FileAnchor(tmp_path / "anchor")
    arguments = tmp_path / "state", anchor, Policy(), lambda: member.credentials
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(anchor, "write", lambda _: 1 / 0)
        Ledger(*arguments)
    Ledger(*arguments).close()
    (tmp_path / "anchor").unlink()
    with pytest.raises(NeedsOwner):
        Ledger(*arguments)


def test_the_delta_that_is_set_aside_runs_out(group):
    ledger = group.members[0].ledger
    ledger.reserve("job", b"terms", Cost(0.1))
    charge = Charge("open", b"", Cost(1e-6), floor=1e-6, delta=ledger.standing.budget.delta / 20)
    with pytest.raises(Refusal, match="more than is left"):
        ledger.charge(b"terms", charge, charge.delta / 2)
    for _ in range(2):
        ledger.charge(b"terms", charge, 1.0)
    with pytest.raises(Refusal, match="delta that it set aside"):
        ledger.charge(b"terms", charge, 1.0)
    with pytest.raises(Refusal, match="delta that it set aside"):
        group.members[0].gate.check(group.offer(PRIVATE))


def test_each_change_of_policy_or_catalogue_is_on_the_record(group):
    member = group.members[0]
    member.restart()
    assert member.ledger.standing.changes == 0
    member.policy = replace(member.policy, max_job_epsilon=9)
    member.restart()
    member.slots = slots_of(SCHEMA, some_rows(10), slots=500)
    member.restart()
    *_, policy, catalogue = (entry.link.record for entry in read_ledger(member.folder))
    assert (policy.policy.max_job_epsilon, policy.standing.changes) == (9, 1)
    assert catalogue.catalogue != policy.catalogue and catalogue.standing.changes == 2


@pytest.mark.parametrize("mid_job", [False, True])
def test_an_old_backup_is_charged_the_difference(group, tmp_path, mid_job):
    member = group.members[0]
    if mid_job:
        terms = group.open(PRIVATE)
    copy_of(member, tmp_path / "backup")
    terms = terms if mid_job else group.offer(PRIVATE)
    for each in group.members:
        each.gate.open(terms)
    spend(group, 0.9)
    spent = member.ledger.standing.spent
    restore(member, tmp_path / "backup")
    assert member.ledger.standing.spent == spent
    member.gate.open(terms)
    with pytest.raises(Refusal, match="more than is left"):
        spend(group, 0.5)


def test_an_old_backup_does_not_forget_an_exact_answer(group, tmp_path):
    member = group.members[0]
    copy_of(member, tmp_path / "backup")
    group.open(EXACT)
    group.sum(Count())
    restore(member, tmp_path / "backup")
    assert member.ledger.standing.epsilon == math.inf
    assert member.ledger.standing.jobs_left == 8


def test_two_live_copies_of_a_ledger_share_one_budget(group, tmp_path):
    member = group.members[0]
    copy_of(member, tmp_path / "copy")
    twin = twin_of(member, tmp_path / "copy")
    group.open(PRIVATE)
    spend(group, 1)
    twin.reserve("other", b"other", group.terms.cost)
    assert twin.standing.spent == member.ledger.standing.spent
    twin.close()


def test_a_live_copy_knows_of_the_others_charges_before_it_agrees_to_anything(group, tmp_path):
    member = group.members[0]
    member.ledger.reserve("job", b"terms", Cost(1.0))
    twins = []
    for name in ("charging", "reserving"):
        copy_of(member, tmp_path / name)
        twins.append(twin_of(member, tmp_path / name))
    charge = Charge("count", b"", Cost(0.9))
    member.ledger.charge(b"terms", charge, 1.0)
    with closing(twins[0]), pytest.raises(Refusal, match="more than is left"):
        twins[0].charge(b"terms", charge, 1.0)
    with closing(twins[1]), pytest.raises(Refusal, match="does not fit"):
        twins[1].reserve("other", b"other", Cost(1.0))


def test_another_ledger_cannot_be_swapped_in(group):
    first, second = group.members[:2]
    second.ledger.close()
    with pytest.raises(FedxaiError, match="belongs to another ledger"):
        restore(first, second.folder)


def test_an_edited_or_damaged_ledger_is_not_used(group):
    member = group.members[0]
    group.open(PRIVATE)
    spend(group, 1)
    spent = member.ledger.standing.spent
    member.ledger.close()
    with sqlite3.connect(member.folder / FILE) as db:
        edited = member.ledger.head.data.replace(pack(spent), pack(0.0))
        db.execute("UPDATE entries SET data = ? WHERE data = ?", (edited, member.ledger.head.data))
    db.close()
    with pytest.raises(FedxaiError, match="forged or damaged"):
        member.start()
    (member.folder / FILE).write_bytes(b"not a database" * 100)
    with pytest.raises(FedxaiError, match="cannot open .*ledger.db: it is damaged"):
        member.start()


def test_a_newer_format_is_left_alone(group):
    member = group.members[0]
    member.ledger.close()
    with sqlite3.connect(member.folder / FILE) as db:
        db.execute("PRAGMA user_version = 99")
    db.close()
    with pytest.raises(FedxaiError, match="needs a newer fedxai"):
        member.start()


def test_a_new_policy_cannot_lower_what_was_spent(group):
    member = group.members[0]
    group.open(PRIVATE)
    spend(group, 1)
    before = member.ledger.standing
    member.policy = Policy(epsilon=40)
    member.restart()
    assert member.ledger.standing.epsilon == before.epsilon
    assert member.ledger.standing.jobs_left > before.jobs_left
    member.policy = Policy(delta=1e-3)
    with pytest.raises(FedxaiError, match="delta must stay"):
        member.restart()


def test_a_budget_lowered_during_a_job_holds_at_once(group):
    terms = group.open(PRIVATE)
    member = group.members[0]
    member.policy = replace(member.policy, epsilon=4)
    member.restart()
    with pytest.raises(Refusal, match="does not fit"):
        member.gate.open(terms)


def test_of_two_copies_that_charge_at_once_only_one_may_answer(group, tmp_path, monkeypatch):
    member = group.members[0]
    member.ledger.reserve("job", b"terms", Cost(1.0))
    copy_of(member, tmp_path / "copy")
    twin, write = twin_of(member, tmp_path / "copy"), member.anchor.write

    def overtaken(entry):
        twin.charge(b"terms", Charge("count", b"", Cost(0.5)), 1.0)
        write(entry)

    monkeypatch.setattr(member.anchor, "write", overtaken)
    with pytest.raises(FedxaiError, match="another copy of this ledger is in use"):
        member.ledger.charge(b"terms", Charge("count", b"", Cost(0.6)), 1.0)
    with pytest.raises(FedxaiError, match="two copies of this ledger"):
        member.ledger.release()
    twin.release()
    with pytest.raises(FedxaiError, match="contradicts"):
        member.ledger.release()
    twin.close()


def test_a_charge_must_be_of_the_open_job_and_within_its_steps(group):
    ledger = group.members[0].ledger
    ledger.reserve("job", b"terms", Cost(0.1, Sgd(0.01, 5.0, 10)))
    for terms, cost in [(b"other", Cost(0.01)), (b"terms", Cost(sgd=Sgd(0.01, 5.0, 11)))]:
        with pytest.raises(Refusal, match="more than is left"):
            ledger.charge(terms, Charge("query", b"", cost), 1.0)


def by_person(member, column):
    rows = some_rows(10)
    member.slots = slots_of(SCHEMA, Rows(rows.x, rows.y, persons=np.arange(10, dtype=np.uint64)))
    member.person_column = column


def test_the_person_column_is_fixed_by_the_first_charge(group):
    member = group.members[0]
    for column in ("typo", "visit"):
        by_person(member, column)
        member.restart()
    group.open(PRIVATE)
    by_person(member, "patient")
    with pytest.raises(NeedsOwner, match="charged per 'visit'"):
        member.restart()


def test_a_ledger_moves_to_persons_and_keeps_its_earlier_charges_apart(group):
    member = group.members[0]
    group.open(PRIVATE)
    spend(group, 1)
    before = member.ledger.standing
    by_person(member, "patient")
    with pytest.raises(NeedsOwner, match="charged per row.*change-unit"):
        member.restart()
    with closing(twin_of(member, member.folder)) as ledger:
        ledger.change_unit()
    member.start()
    after = member.ledger.standing
    assert (after.unit, after.epsilon, after.total_unit) == ("person", 0, "mixed")
    assert (after.epsilon_before_change, after.jobs_left) == (before.epsilon, before.jobs_left)
    assert "epsilon 0 of 10 per person; before the unit changed, 4.6" in str(after)


def test_receipts_do_not_let_anyone_test_a_guess_at_the_catalogue(group):
    for member in group.members:
        member.ledger.adopt(bytes(32), None)
    entries = [member.ledger.head.link.record for member in group.members]
    assert len({entry.catalogue for entry in entries}) == len(entries)
    assert len({entry.standing.settings for entry in entries}) == len(entries)
