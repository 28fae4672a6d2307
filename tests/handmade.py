"""Models and files that are put together by hand, so that tests need no training."""

import zipfile
from xml.sax.saxutils import escape

import numpy as np

from fedxai_core.model.features import Features
from fedxai_core.model.file import Model
from fedxai_core.model.network import Network, layer_shapes, weight_count
from fedxai_core.model.rules import Condition, Partition, Rule, RuleBase
from fedxai_core.schema import Column, Schema


def ward_model(age="age", ward="ward", levels=("east", "west")):
    """Up to age 50: 1 + 0.1 age + 2 [east]. Above: 10 + 0.5 age - 3 [west]."""
    rules = (
        Rule((Condition(0, (0, 1)),), 1.0, np.array([0.1, 2.0, 0.0]), 70),
        Rule((Condition(0, (2,)),), 10.0, np.array([0.5, 0.0, -3.0]), 30),
    )
    features = Features((0, 2), np.array([40.0, 0.25, 0.75]))
    return Model(
        method="tsk",
        schema=Schema(Column("stay"), (Column(age, missing=("-200",)), Column(ward, levels))),
        rows=100,
        predictor=RuleBase(features, (Partition(20.0, 60.0, 3), None), rules),
        centres=np.array([[30.0, 0.0], [70.0, 1.0]]),
    )


def random_model(seed, numbers=3, scale=1.0, offset=0.0, inference="strongest", network=False):
    """A model with one category and `numbers` numeric inputs, and rows with gaps for it."""
    random = np.random.default_rng(seed)
    sets = int(random.choice([3, 5]))
    spread = scale * 10 ** random.uniform(-2, 2, numbers)
    mean = offset + spread * random.normal(0, 3, numbers)
    features = Features((*[0] * numbers, 3), np.append(mean, random.dirichlet([5] * 4)[:3]))
    x = np.c_[mean + spread * random.normal(size=(60, numbers)), random.integers(0, 4, 60)]
    centres = x[:4].copy()
    x[random.random(x.shape) < 0.05] = np.nan
    spread = np.append(spread, [1, 1, 1])

    def rule():
        conditions = []
        for place in random.choice(numbers + 1, 2, replace=False):
            size = sets if place < numbers else 4
            members = np.sort(random.choice(size, random.integers(1, size), replace=False))
            conditions.append(Condition(int(place), tuple(members.tolist())))
        slopes = scale * random.normal(size=features.width) / spread
        intercept = scale * random.normal() - slopes @ features.mean
        return Rule(tuple(conditions), float(intercept), slopes, 50)

    if network:
        weights = random.normal(size=weight_count(layer_shapes(features.width, (8,))))
        scaling = np.append(features.mean, 0), np.append(spread, scale)
        predictor = Network(features, *scaling, (8,), weights)
    else:
        spans = zip(mean - 1.7 * spread[:numbers], mean + 2.1 * spread[:numbers], strict=True)
        partitions = (*(Partition(float(low), float(high), sets) for low, high in spans), None)
        predictor = RuleBase(features, partitions, tuple(rule() for _ in range(6)), inference)
    inputs = (*(Column(f"x{n} (mm)") for n in range(numbers)), Column("kind", ("a", "b b", "c")))
    schema = Schema(Column("y"), inputs)
    method = "fedavg" if network else "tsk"
    return Model(method=method, schema=schema, rows=300, predictor=predictor, centres=centres), x


def write_workbook(path, **sheets):
    """The least that makes an xlsx file. A sheet is a list of rows of numbers, text or None."""

    def cell(column, line, value):
        place = f'r="{chr(ord("A") + column)}{line}"'
        if isinstance(value, str):
            return f'<c {place} t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return "" if value is None else f"<c {place}><v>{value}</v></c>"

    def links(kind, targets):
        base = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        each = (f'<Relationship Id="{t}" Type="{base}/{kind}" Target="{t}"/>' for t in targets)
        return f"<Relationships>{''.join(each)}</Relationships>"

    parts = {name: f"worksheets/{name}.xml" for name in sheets}
    listed = "".join(f'<sheet name="{name}" r:id="{part}"/>' for name, part in parts.items())
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", links("officeDocument", ["xl/workbook.xml"]))
        book.writestr("xl/_rels/workbook.xml.rels", links("worksheet", parts.values()))
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="r"><sheets>{listed}</sheets></workbook>'
        )
        for name, rows in sheets.items():
            data = "".join(
                f'<row r="{n}">{"".join(cell(c, n, value) for c, value in enumerate(row))}</row>'
                for n, row in enumerate(rows, 1)
            )
            book.writestr(
                f"xl/{parts[name]}", f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            )
    return path
