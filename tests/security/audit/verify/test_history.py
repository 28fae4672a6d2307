"""What an owner changes is on the record, and what a client has spent is never forgotten."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from fedxai_security.audit.testbed import slots_of
from fedxai_security.ledger.approvals import Approvals
from fedxai_security.policy import Refusal
from tests.security.harness import EXACT, PRIVATE, SCHEMA, some_rows


def test_a_budget_that_was_raised_spent_and_lowered_again_is_reported(history):
    member = history.members[0]
    history.reconfigure(member, epsilon=100.0, max_job_epsilon=50.0)
    history.job("job")
    history.reconfigure(member, epsilon=10.0)
    verdict = history.verify()
    raised, lowered = verdict.warnings
    assert raised.endswith(": epsilon from 10 to 100, maxJobEpsilon from 3 to 50.")
    assert lowered.endswith(": epsilon from 100 to 10.")
    assert [(event.who, event.kind) for event in verdict.events] == [("c000", "policy")] * 2


def test_a_restart_changes_nothing_and_another_catalogue_is_reported(history):
    member = history.members[0]
    member.restart()
    assert not history.verify().events
    member.slots = slots_of(SCHEMA, some_rows(20), slots=50)
    member.restart()
    (warning,) = history.verify().warnings
    assert "c000 changed its catalogue" in warning


def test_changes_that_a_restore_has_wiped_out_are_still_counted(history, tmp_path):
    member = history.members[0]
    member.ledger.close()
    shutil.copytree(member.folder, tmp_path / "backup")
    member.start()
    history.reconfigure(member, allow_exact=False)
    history.reconfigure(member, allow_exact=True)
    member.ledger.close()
    shutil.rmtree(member.folder)
    shutil.copytree(tmp_path / "backup", member.folder)
    member.start()
    assert [event.kind for event in history.verify().events] == ["policy", "restore"]


def test_an_accepted_loss_of_the_anchor_is_reported(history):
    history.job("job")
    (history.group.folder / "anchors/c000").unlink()
    history.members[0].restart(without_anchor=True)
    (warning,) = history.verify().warnings
    assert "c000 accepted the loss of its anchor" in warning


def test_an_approval_is_an_event_and_no_warning(history):
    member = history.members[0]
    history.reconfigure(member, require_approval=True)
    with pytest.raises(Refusal, match="approve"):
        member.gate.check(history.group.offer(PRIVATE))
    approvals = Approvals(member.folder)
    approvals.approve(*approvals.waiting())
    history.job("job")
    verdict = history.verify()
    assert [(e.kind, e.job) for e in verdict.events] == [("policy", ""), ("approval", "job")]
    assert len(verdict.warnings) == 1


def test_charges_from_before_a_move_to_persons_are_never_shown_per_person(history):
    history.job("job")
    member = history.members[0]
    member.ledger.change_unit()
    member.slots = slots_of(SCHEMA, replace(some_rows(20), persons=np.arange(20, dtype="u8")))
    member.restart()
    verdict = history.verify()
    assert [event.kind for event in verdict.events] == ["unit", "catalogue"]
    assert (verdict.clients[0].unit, verdict.clients[0].epsilon) == (
        "row",
        verdict.clients[1].epsilon,
    )


@pytest.mark.parametrize("spec", [PRIVATE, EXACT])
def test_a_ledger_that_was_lost_with_its_anchor_still_counts(history, spec):
    history.job("first", spec)
    member, before = history.members[0], history.verify().clients[0]
    member.ledger.close()
    shutil.rmtree(member.folder)
    (history.group.folder / "anchors/c000").unlink()
    member.start()
    history.job("second")
    verdict = history.verify()
    assert [event.kind for event in verdict.events] == ["anew"]
    assert verdict.clients[0].epsilon == (before.epsilon and pytest.approx(2 * before.epsilon))
    assert verdict.clients[0].first_exact_job == ("first" if spec.exact else "")
