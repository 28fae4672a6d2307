"""With `requireApproval`, nothing is spent on a job that the owner has not approved."""

import pytest
from msgspec.structs import replace

from fedxai_core import limits
from fedxai_core.errors import FedxaiError
from fedxai_security.audit.testbed import slots_of
from fedxai_security.ledger.approvals import Approvals
from fedxai_security.ledger.ledger import read_ledger
from fedxai_security.policy import Policy, Refusal
from tests.security.harness import PRIVATE, SCHEMA, some_rows


@pytest.fixture
def group(make_group):
    return make_group(3, Policy(require_approval=True))


def approved(group, spec=PRIVATE):
    member, terms = group.members[0], group.offer(spec)
    head, approvals = member.ledger.head, Approvals(member.folder)
    with pytest.raises(Refusal, match="fedxai ledger approve"):
        member.gate.open(terms)
    assert member.ledger.head == head
    *_, name = approvals.waiting()
    approvals.approve(name)
    return member, terms, name


def test_an_approval_comes_before_any_floor_and_goes_on_the_record(group):
    member, terms, name = approved(group)
    member.gate.open(terms)
    reserve, floor = (entry.link.record for entry in read_ledger(member.folder)[-2:])
    assert (reserve.approval, floor.kind) == (name, "floor")
    member.restart()
    member.gate.open(terms)


def test_an_approval_admits_one_job(group):
    member, terms, _ = approved(group)
    member.gate.check(group.offer(PRIVATE))
    member.gate.open(terms)
    member, again, _ = approved(group)
    member.gate.open(again)


def test_an_approval_covers_no_other_terms_and_no_other_catalogue(group):
    member, terms, _ = approved(group)
    with pytest.raises(Refusal, match="approve"):
        member.gate.open(group.offer(replace(PRIVATE, holdout=0.2)))
    member.slots = slots_of(SCHEMA, some_rows(10), slots=999)
    member.restart()
    with pytest.raises(Refusal, match="approve"):
        member.gate.open(terms)


def test_requests_cannot_fill_the_disk_and_only_they_can_be_approved(group):
    member = group.members[0]
    for step in range(limits.QUEUED_JOBS + 3):
        with pytest.raises(Refusal):
            member.gate.check(group.offer(replace(PRIVATE, holdout=step / 1000)))
    assert len(Approvals(member.folder).waiting()) == limits.QUEUED_JOBS
    for name in ("0" * 32, "../ledger"):
        with pytest.raises(FedxaiError, match="no job waits"):
            Approvals(member.folder).approve(name)
