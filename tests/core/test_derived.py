import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fedxai_core.choices.formula_text import formula_of, with_derived
from fedxai_core.codec import from_json, to_json
from fedxai_core.derived import values_of
from fedxai_core.errors import FedxaiError
from fedxai_core.learning.base import Context, run_local
from fedxai_core.learning.job import learn
from fedxai_core.model.file import decode_model, encode_model
from fedxai_core.schema import Column, Derivation, Schema
from fedxai_core.spec import JobSpec
from fedxai_core.tables.memory import table_of

NAN = np.nan
WARD = Column("ward", ("east", "west", "north pole"))
COLUMNS = Column("a"), Column("b (mg)"), Column("start", date=True), Column("end", date=True), WARD
CELLS = {
    "a": [np.e, 0, -1, None, 1e308],
    "b (mg)": [2, 0, 4, 1, -1e308],
    "start": ["2024-02-29", "1969-12-31", None, "2023-01-01", "soon"],
    "end": ["2024-03-03", "1970-01-01", "2024-01-01", "2022-12-31", "2024-01-01"],
    "ward": ["west", "north pole", "east", "moon", None],
}


def derived(formula):
    return with_derived(COLUMNS, [f"new = {formula}"])[-1]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("log(a)", [1, NAN, NAN, NAN, np.log(1e308)]),
        ("a / 'b (mg)'", [np.e / 2, NAN, -0.25, NAN, -1]),
        ("a - 'b (mg)'", [np.e - 2, 0, -5, NAN, NAN]),
        ("log('b (mg)' - a)", [NAN, NAN, np.log(5), NAN, NAN]),
        ("days(start, end)", [3, 1, NAN, -1, NAN]),
        ("year(start)", [2024, 1969, NAN, 2023, NAN]),
        ("month(start)", [1, 11, NAN, 0, NAN]),
        ("weekday(start)", [3, 2, NAN, 6, NAN]),
        ("group(ward, {far: [west, 'north pole']})", [1, 1, 0, 2, NAN]),
    ],
)
def test_a_formula_gives_its_values_and_reads_back_from_its_text(formula, expected):
    column = derived(formula)
    np.testing.assert_allclose(table_of(CELLS).read(column), expected)
    assert derived(formula_of(column)) == column == from_json(to_json(column), Column, "it")


@given(st.dates())
def test_date_parts_follow_the_calendar(date):
    days = np.array([(date - datetime.date(1970, 1, 1)).days + 0.75])
    parts = [
        values_of(derived(f"{p}(start)"), lambda _: days, 1) for p in ("year", "month", "weekday")
    ]
    assert np.ravel(parts).tolist() == [date.year, date.month - 1, date.weekday()]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("log(a)", "NAME = FORMULA"),
        ("a = log(a)", "a column 'a' already"),
        ("x = log(c)", "no column 'c'"),
        ("x = log(ward)", "log takes a number, not the category 'ward'"),
        ("x = start - end", "takes a number and a number"),
        ("x = a * a", "use log"),
        ("x = a", "use log"),
        ("x = __import__('os').getcwd()", "use log"),
        ("x = group(ward, {p: [south]})", "no level 'south'"),
        ("x = group(ward, {p: [east], q: [east]})", "in two groups"),
        ("x = " + "log(" * 70 + "a" + ")" * 70, "over the limit of 64"),
        ("x = " + "(" * 3000, "use log"),
        ("x = " + "a - " * 2000 + "a", "characters in a formula"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_formula_is_refused_with_its_cause(text, cause):
    with pytest.raises(FedxaiError, match=cause):
        with_derived(COLUMNS, [text])


def test_a_derivation_from_the_wire_must_fit_its_column():
    with pytest.raises(FedxaiError, match="does not fit"):
        Column("x", ("p",), derived=Derivation("group", (WARD,), (0, 0, 7)))
    many = [replace(derived("log(log(a))"), name=f"x{n}") for n in range(33)]
    with pytest.raises(FedxaiError, match="operations"):
        Schema(Column("y"), tuple(many))


def test_a_model_carries_its_derived_columns_and_predicts_from_raw_rows():
    rng = np.random.default_rng(0)
    raw = {"a": rng.uniform(1, 9, 600), "b (mg)": rng.uniform(1, 9, 600)}
    raw["y"] = 3 * np.log(raw["a"] / raw["b (mg)"])
    schema = Schema(Column("y"), (derived("log(a / 'b (mg)')"),))
    spec = JobSpec(schema, exact=True, holdout=0)
    model = run_local(learn(spec, Context()), [table_of(raw).rows(schema)[0]])
    model = decode_model(encode_model(model))
    for rows in ([{"a": 4, "b (mg)": 2}], {"b (mg)": [2], "a": [4]}, np.array([[4.0, 2.0]])):
        assert model.predict(rows) == pytest.approx(3 * np.log(2), abs=0.05)
    with pytest.raises(FedxaiError, match=r"b \(mg\)"):
        model.predict({"a": [4], "new": [1]})
