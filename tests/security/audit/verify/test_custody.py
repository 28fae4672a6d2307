"""The log tells what became of each model, and stays verifiable when old ones are deleted."""

import pytest

from fedxai_core.codec import digest
from fedxai_security.audit.log import Fetched, Promoted, Pruned, Withdrawn
from fedxai_security.audit.verify.faults import AuditError
from fedxai_security.audit.verify.verify import job_behind


def handled(past, kind, job):
    name = ("default",) if kind in (Promoted, Withdrawn) else ()
    return kind(job, digest(past.models[job]), "operator olga", *name)


def after(past, *steps, **changes):
    records = [*past.records, *(handled(past, *step) for step in steps)]
    return past.verify(past.bundle(records, **changes))


def test_a_withdrawal_goes_back_to_the_model_before(past):
    steps = (Promoted, "first"), (Promoted, "second"), (Fetched, "second")
    assert after(past, *steps).served == {"default": "second"}
    verdict = after(past, *steps, (Withdrawn, "second"))
    assert verdict.served == {"default": "first"}
    assert [event.kind for event in verdict.events] == [
        *("promoted", "promoted", "fetched", "withdrawn")
    ]
    assert verdict.events[2].text == "The model of the job 'second' was fetched by operator olga."


def test_a_model_may_be_fetched_while_another_job_runs(past):
    records = [*past.records[:7], handled(past, Fetched, "first"), *past.records[7:]]
    assert len(past.verify(past.bundle(records)).events) == 1


def test_a_bundle_may_lack_only_the_models_that_were_pruned(past):
    rest = {job: model for job, model in past.models.items() if job != "first"}
    verdict = after(past, (Pruned, "first"), models=rest)
    assert [job.pruned for job in verdict.jobs] == [True, False, False]
    assert job_behind(past.models["first"], verdict) == ("first", False)
    with pytest.raises(AuditError, match="truncated: the bundle lacks the model of .*'first'"):
        after(past, (Pruned, "second"), models=rest)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([(Withdrawn, "first")], "truncated: the log lacks the promotion"),
        ([(Pruned, "first"), (Promoted, "first")], "reordered: .* had been pruned"),
        ([(Promoted, "first"), (Pruned, "first")], "edited: .* was being served"),
    ],
)
def test_a_history_that_cannot_have_happened_fails(past, steps, message):
    with pytest.raises(AuditError, match=message):
        after(past, *steps)


def test_only_the_model_that_a_job_has_made_can_be_promoted(past):
    other = Promoted("first", digest(past.models["second"]), "operator olga", "default")
    with pytest.raises(AuditError, match="swapped: .* did not make"):
        past.verify(past.bundle([*past.records, other]))
    with pytest.raises(AuditError, match="reordered: entry 1 of the log comes before the model"):
        past.verify(past.bundle([handled(past, Promoted, "first"), *past.records]))
