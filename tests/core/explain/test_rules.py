import re

import msgspec
import numpy as np
import pytest

from fedxai_core.explain import narration
from fedxai_core.explain.attribution import explain
from fedxai_core.explain.blocks import lines
from fedxai_core.explain.effects import global_importance
from fedxai_core.explain.rules import rule_lines
from fedxai_core.explain.summary import summary
from fedxai_core.explain.wording import precision
from fedxai_core.model.file import Estimate, Leakage, Privacy
from tests.core.explain.by_hand import reader_of
from tests.core.explain.models import OUTCOMES, made_up
from tests.handmade import random_model, ward_model


def by_hand(model, x):
    printed = rule_lines(model)
    assert max(map(len, printed)) <= 100
    reader = reader_of("\n".join(printed))
    return np.squeeze([reader.predict(narration.value_texts(model, row)) for row in x])


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize(
    ("method", "inference"),
    [("tsk", "strongest"), ("tsk", "average"), ("merge", "strongest"), ("additive", None)],
)
def test_the_printed_text_gives_the_very_predictions(method, inference, outcome):
    model, x = made_up(method, outcome, inference=inference)
    assert method != "merge" or model.predictor.uncovered(x).sum() > 10
    assert by_hand(model, x) == pytest.approx(model.predictor.predict(x), abs=1e-9)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("inference", ["strongest", "average"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e12, 0), (1e-12, 0), (1, 1e6)])
def test_a_model_that_was_stored_unrounded_says_how_close_its_text_comes(
    seed, inference, scale, offset
):
    model, x = random_model(seed, scale=scale, offset=offset, inference=inference)
    unit = float(re.search(r"give it to (\S+)\.", " ".join(" ".join(rule_lines(model)).split()))[1])
    predictions = model.predictor.predict(x)
    assert np.abs(by_hand(model, x) - predictions).max() <= unit / 2
    assert unit == precision(model) < predictions.std() / 100


def test_a_rule_reads_in_the_words_of_the_data():
    assert rule_lines(ward_model())[2:5] == [
        "Rule 1 (about 70 rows)",
        "  IF   age is Low or Medium (under 50)",
        "  THEN stay = 1 + 0.1 * age + 2 * [ward is east]",
    ]


@pytest.mark.parametrize(
    ("outcome", "patterns"),
    [
        ("number", [r"150 persons, mean stay 0\.\d", "THEN stay = shared"]),
        (
            "binary",
            [r"persons, risk [\d.]+%", r"Odds ratio per 10 of age [\d.]+", "so the odds ratio is"],
        ),
        ("classes", [r"shares \w+ [\d.]+%, \w+ [\d.]+%", "THEN score of north = shared score"]),
        ("amount", ["mean stay per unit of years", "Rate ratio .* per doubling of CRP"]),
    ],
)
def test_rules_speak_the_language_of_the_outcome(outcome, patterns):
    text = " ".join(" ".join(rule_lines(made_up("tsk", outcome)[0])).split())
    assert [pattern for pattern in patterns if not re.search(pattern, text)] == []


def test_the_summary_states_the_guarantee_and_each_measure_with_its_margin():
    def text(outcome="number", **fields):
        model = msgspec.structs.replace(made_up("tsk", outcome)[0], **fields)
        return " ".join(summary(model).split())

    auc = Estimate(0.51, 0.48, 0.54)
    private = text(leakage=Leakage(auc, auc, np.zeros((1, 2))), notes=("3 rows were left out",))
    assert "7 rules (tsk), trained on about 3,600 persons" in private
    assert "epsilon 3, delta 1e-06, per person, even if 1 of 5 clients" in private
    assert "RMSE 2.1 +- 0.12, against 4 for predicting the mean" in private
    assert "AUC 0.510 (95% interval 0.480 to 0.540)" in private and "3 rows were" in private
    assert "log loss 0.41 +- 0.02" in text("binary") and "AUC 0.83 +- 0.015" in text("binary")
    assert "no formal guarantee" in text(privacy=Privacy(None, None, "row", 1, 5))


def test_names_cannot_steer_a_terminal():
    model = ward_model("a\x1b[2J\nge", "wa\u202erd\x9b", ("ea\x07st", "we\rst"))
    model, row = msgspec.structs.replace(model, notes=("\x1b]0;title\x07",)), np.array([30.0, 0])
    sections = narration.explanation_sections(model, row, explain(model, row))
    sections.append(narration.importance_section(model, global_importance(model)))
    printed = [*rule_lines(model), *summary(model).split("\n"), *lines(sections)]
    assert all(line.isprintable() for line in printed) and r"a\x1b[2J\nge" in printed[3]
