"""The report's first screen: what a reader came to ask, answered in words."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from fedxai_core.explain.effects import effects
from fedxai_core.explain.summary import measure_text
from fedxai_core.explain.wording import language
from fedxai_core.formats import figure, plural
from fedxai_core.model.file import Model
from fedxai_security.audit.ceilings import auc_ceiling
from fedxai_security.audit.verify.verdict import ClientFinding, JobFinding, Verdict

# An interval that reaches past this leaves room for an attack that is right 11 times in 20.
_HARMLESS_AUC = 0.55
_NAMED_CLIENTS = 5


class Answer(NamedTuple):
    """`anchor` is the section that says more."""

    headline: str
    sentences: Sequence[str]
    anchor: str
    tone: Literal["good", "caution", "plain"] = "plain"


def _names(clients: Sequence[ClientFinding], everyone: int) -> str:
    if len(clients) == everyone > 1:
        return f"all {everyone} clients"
    more = len(clients) - _NAMED_CLIENTS
    return ", ".join(c.name for c in clients[:_NAMED_CLIENTS]) + f" and {more} more" * (more > 0)


def _guarantee(verdict: Verdict, job: JobFinding, model: Model) -> Answer:
    privacy = model.privacy
    if privacy is None or privacy.epsilon is None:
        text = (
            "This was an exact job. It masks each client's part but adds no noise, so the model "
            "and its sums may give a person away. It has ended its clients' guarantee."
        )
        return Answer("No privacy guarantee", [text], "budget", "caution")
    terms = f"ε = {figure(privacy.epsilon, 3)} per {privacy.unit}"
    if ended := [c for c in verdict.clients if c.name in job.clients and c.epsilon is None]:
        jobs = ", ".join(dict.fromkeys(c.first_exact_job for c in ended if c.first_exact_job))
        text = (
            f"This job alone keeps {terms}. But {_names(ended, len(job.clients))} also answered "
            f"without noise{f' in the job {jobs}' * bool(jobs)}, so their rows have no guarantee."
        )
        return Answer("An exact job has ended the guarantee", [text], "budget", "caution")
    factor = figure(math.exp(min(privacy.epsilon, 700)), 2)
    text = (
        f"Adding or removing one {privacy.unit} makes no result of this job more than {factor} "
        f"times as likely, but for a chance of {privacy.delta:g}. That holds even if "
        f"{privacy.colluders} of {privacy.smallest_cohort} clients side with the aggregator."
    )
    return Answer(f"Private, at {terms}", [text], "budget", "good")


def budget_left(client: ClientFinding) -> float:
    """Rounded down to a whole percent, so that it is never overstated."""
    return math.floor(round(100 * max(0.0, 1 - client.share_used), 6)) / 100


def _budget(verdict: Verdict) -> Answer:
    alike: dict[str, list[ClientFinding]] = {}
    for client in sorted(verdict.clients, key=lambda c: (c.epsilon is not None, budget_left(c))):
        left = (
            f"{budget_left(client):.0%} left, enough for {plural(client.jobs_left, 'default job')}"
        )
        text = "no guarantee is left to budget" if client.epsilon is None else left
        alike.setdefault(text, []).append(client)
    lines = [f"For {_names(same, len(verdict.clients))}: {text}." for text, same in alike.items()]
    lines[_NAMED_CLIENTS:] = ["The others have more left."] * (len(lines) > _NAMED_CLIENTS)
    if any(client.epsilon is None for client in verdict.clients):
        return Answer("Privacy loss is unbounded", lines, "checks", "caution")
    lefts = {budget_left(client) for client in verdict.clients}
    headline = f"{'At least ' * (len(lefts) > 1)}{min(lefts, default=1):.0%} of the budget is left"
    spent = any(client.jobs_left == 0 for client in verdict.clients)
    return Answer(headline, lines, "checks", "caution" if spent else "plain")


def unmeasured(job: JobFinding) -> str:
    noise = " through the noise" * (job.epsilon is not None)
    return f"The job kept no holdout rows, or too few to measure{noise}."


def _leakage(job: JobFinding, model: Model) -> Answer:
    if model.leakage is None:
        return Answer("Leakage was not measured", [unmeasured(job)], "leakage")
    auc, ceiling = model.leakage.auc, auc_ceiling(model)
    text = (
        f"A check of overfitting tells a training row from another {auc.value:.0%} of the time "
        f"({auc.low:.0%} to {auc.high:.0%}), where guessing gets 50%. A stronger attack "
        + (f"can get at most {math.ceil(100 * ceiling)}%." if ceiling < 1 else "may do far better.")
    )
    if auc.low > 0.5:
        return Answer("Leakage was found", [text], "leakage", "caution")
    if auc.high > _HARMLESS_AUC:
        return Answer("Leakage: too noisy to tell", [text], "leakage")
    return Answer("No leakage was found", [text], "leakage", "good" if ceiling < 1 else "plain")


def _accuracy(job: JobFinding, model: Model) -> Answer:
    if (error := model.headline) is None:
        return Answer("Accuracy was not measured", [unmeasured(job)], "accuracy")
    baseline = language(model).baseline
    text = [
        f"Its error on fresh rows is {measure_text(error).replace('+-', '±')}, against "
        f"{figure(error.baseline, 3)} for always predicting {baseline}."
    ]
    if error.value + error.margin < error.baseline:
        return Answer(f"The model beats {baseline}", text, "accuracy", "good")
    if error.value - error.margin < error.baseline and effects(model):
        return Answer(f"Too noisy to tell if it beats {baseline}", text, "accuracy")
    return Answer(f"The model does not beat {baseline}", text, "accuracy", "caution")


def _log(verdict: Verdict, job: JobFinding) -> Answer:
    text = f"{plural(len(job.rounds), 'sum')} matched the clients' ledgers."
    if count := len(verdict.unchecked) + len(verdict.warnings):
        text += f" {plural(count, 'point')} below {'needs' if count == 1 else 'need'} attention."
    headline = "The log is partly verified" if verdict.unchecked else "The log is verified"
    warned = ", with warnings" * bool(verdict.warnings)
    return Answer(headline + warned, [text], "checks", "caution" if count else "good")


def answers(verdict: Verdict, job: JobFinding, model: Model) -> list[Answer]:
    """About `job`, one of the verdict's, and the `model` that it released."""
    privacy = _guarantee(verdict, job, model), _budget(verdict), _leakage(job, model)
    return [*privacy, _accuracy(job, model), _log(verdict, job)]
