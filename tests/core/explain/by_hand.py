"""Predicts as a reader would: from the printed text alone, by the steps that it gives."""

import math
import re
from datetime import date

import numpy as np

_NUMBER = r"-?[\d.]+(?:e[-+]\d+)?"


def _number(text):
    """A date counts as its days since 1970."""
    if re.match(r"\d{4}-\d\d-\d\d", text):
        return (date.fromisoformat(text[:10]) - date(1970, 1, 1)).days
    return float(text)


def _sections(text):
    parts = re.split(r"^(?!Rule \d)(\S.*)\n", text + "\n", flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def _link(steps, scores):
    if "1 / (1 + exp(-log odds))" in steps:
        return 1 / (1 + np.exp(-scores))
    if "exp(its score)" in steps:
        return np.exp(scores) / np.exp(scores).sum()
    ends = dict(re.findall(rf"(below|above) ({_NUMBER}?)(?: or|\.$)", steps))
    means = np.exp(scores) if "exp(log rate)" in steps else scores
    return means.clip(float(ends.get("below", "-inf")), float(ends.get("above", "inf")))


class RuleReader:
    """A row gives each input's value as text, by name."""

    def __init__(self, text):
        sections = _sections(re.sub(r"\n {7,}", " ", text))
        self.steps = " ".join(sections["How to work out a prediction"].split())
        shared = sections.get("The formula that all rules share", "")
        self.shared = dict(re.findall(r"^  (shared.*?) = (.*)", shared, re.M))
        self.rules = sections["Rules"].strip().split("\n\n")
        self.inputs, self.stand_ins = {}, {}
        for name, lists in re.findall(
            r"^  (\S.*)\n((?:    .*\n)*)", sections.get("Inputs", ""), re.M
        ):
            facts = {k: v.split("; ") for k, v in re.findall(r"    (.*?): +(.*)", lists)}
            pairs = (item.split(" = ") for item in facts.get("if missing", ()))
            self.stand_ins |= {feature: float(value) for feature, value in pairs}
            self.inputs[name] = facts

    def feature(self, row, feature):
        if feature in self.shared:
            return self.total(row, self.shared[feature])
        bracket = re.fullmatch(r"\[(.*) is (.*)\]", feature)
        name = bracket[1] if bracket else re.sub(r"^ln\((.*)\)$", r"\1", feature)
        if row[name] == "missing" and feature in self.stand_ins:
            return self.stand_ins[feature]
        if bracket:
            return float(row[name] == bracket[2])
        value = _number(row[name])
        for span in self.inputs[name].get("range", ()):
            value = np.clip(value, *map(_number, span.split(" to ")))
        return value if name == feature else math.log(value)

    def total(self, row, formula):
        total = 0
        for sign, term in re.findall(r"([-+]) (.*?)(?= [-+] |$)", f"+ {formula}"):
            factors = term.split(" * ")
            numbers = (
                float(f) if re.fullmatch(_NUMBER, f) else self.feature(row, f) for f in factors
            )
            total += math.prod(numbers) * (-1 if sign == "-" else 1)
        return total

    def holds(self, row, name, sets):
        """The membership, and what the condition adds to its rule's distance."""
        facts, value = self.inputs[name], row[name]
        named = (re.sub(r" \(.*?\)", "", sets) if "peaks" in facts else sets).split(" or ")
        if levels := facts.get("levels"):
            degrees = {value: 1.0}
            if value not in levels:
                degrees = {level: self.stand_ins[f"[{name} is {level}]"] for level in levels[:-1]}
                degrees["other"] = 1 - sum(degrees.values())
            degree = sum(degrees.get(level, 0) for level in named)
            return degree, 1 - degree
        names, peaks = zip(
            *(re.match(r"(\D+?) (-?\d.*)", p).groups() for p in facts["peaks"]), strict=True
        )
        own, places = facts.get("own sets", ()), set()
        for ends in (one.split(" to ") for one in named if one not in own):
            places |= set(range(names.index(ends[0]), names.index(ends[-1]) + 1))
        number = self.stand_ins.get(name, 0) if value == "missing" else _number(value)
        step = np.interp(number, list(map(_number, peaks)), range(len(peaks)))
        degree = (
            float(value in named)
            if value in own
            else sum(max(0, 1 - abs(step - p)) for p in places)
        )
        if set(own) & set(named):
            return degree, 1 - degree
        return degree, (
            min(abs(step * (value != "missing" or value not in own) - p) for p in places)
            / (len(peaks) - 1)
        ) ** 2

    def predict(self, row):
        held = [
            [self.holds(row, *found) for found in re.findall(r"(?:IF|AND) +(.*?) is (.*)", rule)]
            for rule in self.rules
        ]
        strengths = np.array([math.prod(degree for degree, _ in rule) for rule in held])
        weights = np.array([float((re.findall(r"weight (.*)\)", r) or [1])[0]) for r in self.rules])
        scores = np.array(
            [
                [
                    self.total(row, formula)
                    for formula in re.findall(r"(?:THEN|ALWAYS) .*? = (.*)", rule)
                ]
                for rule in self.rules
            ]
        )
        if not strengths.any():
            distances = [sum(gap for _, gap in rule) for rule in held]
            return _link(self.steps, scores[np.lexsort((np.round(distances, 12), -weights))[0]])
        if "average of all rules" in self.steps:
            return _link(self.steps, np.average(scores, 0, strengths))
        return _link(self.steps, scores[np.lexsort((-weights, -strengths.round(12)))[0]])


def _degrees(row, heading, labels):
    value, log = row[heading.removesuffix(" (log scale)")], heading.endswith(" (log scale)")
    if value == "missing" or "other" in labels:
        return np.array([label == value for label in labels], float)
    peaks = [_number(label.removeprefix("about ")) for label in labels[:-1]]
    number = np.clip(_number(value), peaks[0], peaks[-1])
    scale = np.log if log else np.array
    step = np.interp(scale(number), scale(peaks), range(len(peaks)))
    return np.append((1 - np.abs(step - np.arange(len(peaks)))).clip(0), 0)


def _cells(lines):
    return [re.split(r"  +", line.strip()) for line in lines]


class AdditiveReader:
    def __init__(self, text):
        self.sections = _sections(text)
        self.steps = " ".join(self.sections["How to work out a prediction"].split())

    def predict(self, row):
        scores = {
            k: float(v) for k, v in re.findall(r"  (.*) = (.*)", self.sections["Starting point"])
        }
        for table in self.sections["Rules for one input"].strip().split("\n\n"):
            header, *lines = _cells(table.split("\n"))
            degrees = _degrees(row, header[0][3:-3], [line[0] for line in lines])
            for place, name in enumerate(scores, 1):
                scores[name] += degrees @ [float(line[place]) for line in lines]
        for table in re.split(r"\n(?=  IF )", self.sections.get("Rules for a pair", ""))[1:]:
            title = r"IF (.*) is as on the left AND (.*) is as on top THEN (.*)"
            first, rest = re.split(r"\n(?=   )", table, maxsplit=1)
            down, across, name = re.match(title, " ".join(first.split())).groups()
            pieces = [
                _cells(piece.strip("\n").split("\n")) for piece in re.split(r"\n(?=   )", rest)
            ]
            top = [label for piece in pieces for label in piece[0]]
            values = np.hstack([[line[1:] for line in piece[1:]] for piece in pieces]).astype(float)
            left = _degrees(row, down, [line[0] for line in pieces[0][1:]])
            scores[name] += left @ values @ _degrees(row, across, top)
        return _link(self.steps, np.array(list(scores.values())))


def reader_of(text):
    return (AdditiveReader if text.startswith("Starting point") else RuleReader)(text)
