"""The page about one job of a verified bundle."""

from collections import Counter
from typing import get_args

from fedxai_core.errors import require
from fedxai_core.explain.html import can_draw, environment, model_parts
from fedxai_core.explain.summary import measure_text, size_text
from fedxai_core.explain.wording import counted, filter_text, language
from fedxai_core.model.file import Method, Model, decode_model
from fedxai_security.audit.ceilings import auc_ceiling, tpr_ceiling
from fedxai_security.audit.verify.bundle import date, read_bundle
from fedxai_security.audit.verify.verdict import JobFinding, Verdict
from fedxai_services.report.answers import answers, budget_left, unmeasured

_MEANINGS = {
    "rmse": "The root mean squared error, in the target's units. Less is better.",
    "log_loss": "How surprised the model is by the true outcomes. Less is better.",
    "auc": "How often a row with the outcome gets a higher risk than one without. More is better.",
    "accuracy": "How often the likeliest outcome is the true one. More is better.",
    "deviance": "The mean Poisson deviance, an error that suits counts and costs. Less is better.",
}


def _images(job: JobFinding, model: Model) -> dict[str, str | None]:
    if not can_draw():
        return {"roc": None, "timeline": None}
    from fedxai_core.explain.charts import as_image
    from fedxai_services.report.figures import roc_chart, timeline_chart

    return {
        "roc": as_image(roc_chart(model)) if model.leakage or job.epsilon else None,
        "timeline": as_image(timeline_chart(job.rounds)) if job.rounds else None,
    }


def job_page(verdict: Verdict, job: JobFinding, model: Model) -> str:
    """About `job`, one of the verdict's, and the `model` that it released."""
    templates = environment(__package__)
    templates.filters.update(
        date=date,
        left=budget_left,
        measure=lambda measure: measure_text(measure).replace("+-", "±"),
        percent=lambda share, digits=0: f"{share:.{digits}%}",
    )
    return templates.get_template("page.html").render(
        model_parts(model) | _images(job, model),
        verdict=verdict,
        job=job,
        answers=answers(verdict, job, model),
        words=language(model),
        counted=counted(model),
        total=counted(model, total=True),
        filter=filter_text(model.filter),
        size=size_text(model),
        meanings=_MEANINGS,
        unmeasured=unmeasured(job),
        auc_ceiling=auc_ceiling(model),
        tpr_ceiling=tpr_ceiling(model),
        sums=Counter(round.step for round in job.rounds),
    )


def render_report(bundle: bytes, verdict: Verdict, name: str = "") -> str:
    """The page of the job `name` in a verified bundle: by default, of the last with a model."""
    trained = (job for job in verdict.jobs if job.model and job.method in get_args(Method))
    jobs = [job for job in trained if name in ("", job.name)]
    require(jobs, f"the bundle has no job {f'named {name!r} ' if name else ''}that made a model")
    kept = [job for job in jobs if not job.pruned]
    require(kept, f"the model of the job {jobs[-1].name!r} was pruned, so it has no page")
    model = decode_model(read_bundle(bundle).contents.models[kept[-1].name])
    return job_page(verdict, kept[-1], model)
