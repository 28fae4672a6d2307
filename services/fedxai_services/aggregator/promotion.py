"""Whether a new model takes the place of the one that is served."""

from typing import NamedTuple

from fedxai_core.formats import figure
from fedxai_services.storage.jobs import DEFAULT_MODEL_NAME, Holdout, Job
from fedxai_services.storage.store import Store


class Decision(NamedTuple):
    """The rule that promotes the model, or else why it is not promoted though the job asked."""

    by: str = ""
    why_not: str = ""


def describe(holdout: Holdout) -> str:
    margin = "" if holdout.margin is None else f" ± {figure(holdout.margin)}"
    return f"{holdout.measure} {figure(holdout.value)}{margin}"


def _task(job: Job) -> object:
    schema = job.spec.schema
    target = schema.target
    return target.name, target.levels, schema.kind, schema.exposure, job.spec.filter


def _objection(job: Job, new: Holdout | None, served: Job) -> str:
    """The upper end of the new error's interval may pass the served one's by one served margin.

    So a model that is measured as closely may be a margin behind, which chance alone can do, and
    a model that is measured loosely gains nothing from its doubt.
    """
    old = served.result.holdout
    if _task(job) != _task(served):
        return f"it has another target, outcome or filter than {served.name}"
    if new is None or old is None:
        return f"it cannot be compared with {served.name}, since one of them has no holdout error"
    if old.margin is None:
        worse = new.value > old.value
    else:
        worse = new.value + (new.margin or 0) > old.value + 2 * old.margin
    return f"it may be worse: {describe(new)}, and {served.name} has {describe(old)}" * worse


def decide(store: Store, job: Job, holdout: Holdout | None) -> Decision:
    """For a `job` that is about to succeed with a model of this `holdout` error."""
    if job.spec.study:
        return Decision()
    stack = store.models.stacks().get(job.model_name)
    if stack is None:
        return Decision("first success")
    if job.promote == "IfFirst":
        return Decision()
    if job.promote == "Always":
        return Decision(job.submitted_by)
    served = store.job(stack[-1]) if stack else None
    if served is None:
        return Decision(why_not="the models before it were withdrawn, so a person must decide")
    objection = _objection(job, holdout, served)
    return Decision(why_not=objection) if objection else Decision("retraining")


def promote_on_upgrade(store: Store) -> None:
    """Format version 1 knew no promotions, and served the model of the newest success."""
    if not store.models.stacks() and (newest := store.newest_training("succeeded")):
        store.models.promote(newest.name, DEFAULT_MODEL_NAME, "upgrade")
