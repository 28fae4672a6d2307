import numpy as np
import pytest
from msgspec.structs import replace

from fedxai_core.model.file import Estimate, Leakage, Privacy
from fedxai_core.model.quality import Measure, Quality
from fedxai_services.report.answers import answers
from tests.core.explain.models import made_up
from tests.services.report.verdicts import verdict_of


def said(changes=(), outcome="number", **first_client):
    model = replace(made_up("tsk", outcome)[0], **dict(changes))
    verdict = verdict_of(model, **first_client)
    return {a.headline: " ".join(a.sentences) for a in answers(verdict, verdict.jobs[0], model)}


def test_the_guarantee_and_each_clients_budget_are_in_words():
    found = said(share_used=0.905, jobs_left=0)
    assert "more than 20 times as likely" in found["Private, at ε = 3 per person"]
    assert found["At least 9% of the budget is left"] == (
        "For north: 9% left, enough for 0 default jobs. "
        "For south, east: 87% left, enough for 7 default jobs."
    )


def test_an_earlier_exact_job_ends_the_guarantee():
    found = said(epsilon=None, exact_sums=9, first_exact_job="trial")
    text = found["An exact job has ended the guarantee"]
    assert "north also answered without noise in the job trial" in text
    assert "Privacy loss is unbounded" in found and not any("Private" in line for line in found)
    assert "No privacy guarantee" in said({"privacy": Privacy(None, None, "row", 1, 5)})


@pytest.mark.parametrize(
    ("auc", "headline"),
    [
        (Estimate(0.56, 0.52, 0.6), "Leakage was found"),
        (Estimate(0.52, 0.42, 0.62), "Leakage: too noisy to tell"),
        (Estimate(0.5, 0.48, 0.52), "No leakage was found"),
        (None, "Leakage was not measured"),
    ],
)
def test_leakage_is_judged_by_its_interval(auc, headline):
    assert headline in said({"leakage": auc and Leakage(auc, None, np.zeros((1, 2)))})


@pytest.mark.parametrize(
    ("rmse", "headline"),
    [
        (3, "The model beats the mean"),
        (3.8, "Too noisy to tell if it beats the mean"),
        (4.1, "Too noisy to tell if it beats the mean"),
        (4.6, "The model does not beat the mean"),
    ],
)
def test_accuracy_is_judged_with_its_margin(rmse, headline):
    found = said({"quality": Quality(100, (Measure("rmse", rmse, 0.5, 4),))})
    assert f"RMSE {rmse} ± 0.5, against 4" in found[headline]


def test_a_risk_is_held_against_the_overall_risk():
    assert "log loss 0.41 ± 0.02" in said(outcome="binary")["The model beats the overall risk"]
