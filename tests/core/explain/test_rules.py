import math
import re

import msgspec
import numpy as np
import pytest

from fedxai_core.explain import narration
from fedxai_core.explain.attribution import explain, global_importance
from fedxai_core.explain.rules import rule_lines
from fedxai_core.explain.summary import summary
from fedxai_core.model.file import Estimate, Leakage, Privacy, Quality
from tests.handmade import random_model, ward_model


class ByHand:
    """Predicts as a reader would: from the printed text alone."""

    def __init__(self, lines):
        *rules, inputs, legend = re.sub(r"\n {7,}", " ", "\n".join(lines)).split("\n\n")
        legend = " ".join(legend.split())
        self.unit = float(re.search(r"predictions to (\S+)\.$", legend)[1])
        self.average = "average of all rules" in legend
        self.peaks, self.stand_ins = {}, {}
        for line in inputs.splitlines()[1:]:
            name, rest = re.split(r"  +", line.strip())
            peaks, missing = (part.strip(", ") for part in rest.split("if missing"))
            self.peaks[name] = self.pairs(peaks)
            self.stand_ins[name] = self.pairs(missing) if " " in missing else float(missing)
        self.rules = [
            (re.findall(r"(?:IF|AND) +(.*) is (.*)", rule), rule.split(" = ")[1]) for rule in rules
        ]

    @staticmethod
    def pairs(text):
        return {name: float(number) for name, number in re.findall(r"(\w[^,]*) ([^ ,]+)", text)}

    def value(self, row, name):
        return self.stand_ins[name] if row[name] == "missing" else float(row[name])

    def level(self, row, name, level):
        if row[name] != "missing":
            return float(row[name] == level)
        return self.stand_ins[name].get(level, 1 - sum(self.stand_ins[name].values()))

    def holds(self, row, name, sets):
        """The membership, and the squared distance to the nearest peak."""
        if not (peaks := self.peaks[name]):
            degree = sum(self.level(row, name, level) for level in sets.split(" or "))
            return degree, 1 - degree
        names, places = list(peaks), list(peaks.values())
        listed = re.split(" or | to ", sets)
        if " to " in sets:
            listed = names[names.index(listed[0]) : names.index(listed[1]) + 1]
        value = np.clip(self.value(row, name), places[0], places[-1])
        gap = min(abs(value - peaks[one]) for one in listed) / (places[-1] - places[0])
        return np.interp(value, places, [one in listed for one in names]), gap**2

    def then(self, row, formula):
        first, *terms = re.split(r" (?=[-+] )", formula)
        total = float(first)
        for number, name in (term.split(" * ") for term in terms):
            level = re.fullmatch(r"\[(.*) is (.*)\]", name)
            factor = self.level(row, *level.groups()) if level else self.value(row, name)
            total += float(number.replace(" ", "")) * factor
        return total

    def predict(self, row):
        held = [[self.holds(row, *condition) for condition in ifs] for ifs, _ in self.rules]
        strengths = [math.prod(degree for degree, _ in rule) for rule in held]
        outputs = [self.then(row, formula) for _, formula in self.rules]
        if not any(strengths):
            return outputs[np.argmin([sum(gap for _, gap in rule) for rule in held])]
        if self.average:
            return np.average(outputs, weights=strengths)
        return outputs[np.argmax(np.round(strengths, 12))]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("inference", ["strongest", "average"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e12, 0), (1e-12, 0), (1, 1e6)])
def test_the_printed_rules_give_the_predictions(seed, inference, scale, offset):
    model, x = random_model(seed, scale=scale, offset=offset, inference=inference)
    lines = rule_lines(model)
    reader, names = ByHand(lines), [column.name for column in model.schema.inputs]
    rows = [dict(zip(names, narration.value_texts(model, row), strict=True)) for row in x]
    predictions = model.predictor.predict(x)
    assert np.abs([reader.predict(row) for row in rows] - predictions).max() <= reader.unit / 2
    assert reader.unit < predictions.std() / 100 and max(map(len, lines)) <= 100


def test_a_rule_reads_in_the_words_of_the_data():
    assert rule_lines(ward_model())[:3] == [
        "Rule 1 (about 70 rows)",
        "  IF   age is Low or Medium",
        "  THEN stay = 1 + 0.1 * age + 2 * [ward is east]",
    ]


def test_the_summary_states_the_guarantee_and_the_measurements():
    def text(**fields):
        return " ".join(summary(msgspec.structs.replace(ward_model(), **fields)).split())

    auc = Estimate(0.51, 0.48, 0.54)
    private = text(
        privacy=Privacy(3.0, 1e-6, "person", 1, 5),
        quality=Quality(200, 4.0, 25.0, 0.5),
        leakage=Leakage(auc, auc, np.zeros((1, 2))),
        notes=("3 rows were left out",),
    )
    assert "2 rules (tsk), trained on about 100 rows" in private
    assert "epsilon 3, delta 1e-06, per person, even if 1 of 5 clients" in private
    assert "RMSE 2, against 5 for predicting the mean" in private and "+- 0.5 from" in private
    assert "AUC 0.510 (95% interval 0.480 to 0.540)" in private and "3 rows were" in private
    assert "no formal guarantee" in text(privacy=Privacy(None, None, "row", 1, 5))


def test_names_cannot_steer_a_terminal():
    model = ward_model("a\x1b[2J\nge", "wa\u202erd\x9b", ("ea\x07st", "we\rst"))
    model, row = msgspec.structs.replace(model, notes=("\x1b]0;title\x07",)), np.array([30.0, 0])
    lines = [*rule_lines(model), *summary(model).split("\n")]
    lines += narration.explanation_lines(model, row, explain(model, row))
    lines += narration.importance_lines(model, global_importance(model))
    assert all(line.isprintable() for line in lines) and r"a\x1b[2J\nge" in lines[1]
