from dataclasses import replace

import numpy as np
import pytest

from fedxai_core.errors import FedxaiError
from fedxai_core.schema import Column
from fedxai_core.tables import Table, draft_schema, findings
from fedxai_core.tables.catalogue import Dialect
from fedxai_core.tables.cells import Cells
from fedxai_core.tables.drafting.catalogue import draft_catalogue

ROWS = 120


def noise(seed):
    return np.random.default_rng(seed).normal(50, 10, ROWS).round(2)


def table(**columns):
    columns = {"x": noise(0)} | columns | {"y": columns.get("y", noise(1))}
    return Table(
        {name: Cells.of_values(np.resize(np.array(v, object), ROWS)) for name, v in columns.items()}
    )


def warnings(**columns):
    rows = table(**columns)
    draft = draft_schema([rows], "y")
    return findings.warnings(rows, draft.schema, draft.ids)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("PatientID", noise(2), "an id"),
        ("subject#", [1, 2, 3], "an id"),
        ("n", range(ROWS), "an id"),
        ("accession", np.random.default_rng(0).permutation(ROWS) + 5000, "an id"),
        ("when", ["01/02/2024", "01/03/2024"], "needs --dates"),
        ("when", ["18:30", "18.00.00"], "a time"),
        ("contact", [5550100000 + 7919 * n for n in range(ROWS)], "an id"),
        ("contact", [f"0{171000 + 7919 * n}" for n in range(ROWS)], "an id"),
        ("k", [3] * (ROWS - 1) + [4], "constant"),
        ("k", [3], "constant"),
        ("phone_home", [2000000 + 7919 * n for n in range(ROWS)], "an id"),
        ("policy_number", [7 * n for n in range(ROWS)], "an id"),
        ("visit_date", [45000 + 3 * n for n in range(ROWS)], "count days from different starts"),
        ("k", ["same", "SAME"], "constant"),
        ("k", [None, "?"], "empty"),
        ("name", [f"person {n}" for n in range(ROWS)], "too varied"),
    ],
)
def test_unusable_columns_are_left_out_with_the_reason(name, values, reason):
    draft = draft_schema([table(**{name: values})])
    assert draft.schema.inputs == (Column("x"),) and draft.schema.target == Column("y")
    assert len(draft.notes) == 1 and name in draft.notes[0] and reason in draft.notes[0]


@pytest.mark.parametrize("name", ["humid", "acid", "test_time", "width", "member"])
def test_a_name_that_only_resembles_an_id_stays(name):
    assert len(draft_schema([table(**{name: noise(2)})]).schema.inputs) == 2


def test_levels_are_sorted_and_have_ten_rows_over_all_tables():
    first = table(c=["b"] * 60 + ["A"] * 40 + ["a"] * 6 + ["rare"] * 9 + ["shared"] * 5)
    second = table(c=["b"] * 112 + ["n/a"] * 3 + ["shared"] * 5, extra=noise(2))
    draft = draft_schema([first, second], "Y")
    assert draft.schema.inputs[1:] == (Column("c", ("A", "b", "shared"), missing=("n/a",)),)
    assert "rare" not in repr(draft.schema) and "extra: left out" in "".join(draft.notes)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*noise(2)[:100], -200, -200, "?"], Column("c", missing=("?", "-200"))),
        ([*noise(2)[:100], 999], Column("c", missing=("999",))),
        ([*noise(2)[:100], 99], Column("c")),
        ([-1, 0, 1], Column("c")),
        ([19, 49, 99], Column("c")),
        ([*noise(2)[:100], "oops"], Column("c")),
        ([1, 2, "3+"], Column("c", ("1", "2", "3+"))),
    ],
)
def test_types_and_markers(values, expected):
    assert draft_schema([table(c=values)]).schema.inputs[1] == expected


def test_a_draft_is_refused_by_name():
    with pytest.raises(FedxaiError, match="'y' does not hold numbers"):
        draft_schema([table(y=["a", "b"])], outcome="number")
    with pytest.raises(FedxaiError, match="no column 'yy'.* has 'y'"):
        draft_schema([table()], "yy")
    with pytest.raises(FedxaiError, match="202 inputs after encoding is over the limit"):
        draft_schema([table(**{f"c{n}": noise(n) for n in range(201)})])


def test_warnings():
    assert warnings(c=noise(2)) == []
    assert "c: it seems to give the target away" in warnings(c=noise(1) ** 3)[0]
    assert "x, c: together they give" in warnings(c=noise(1) - noise(0))[0]
    assert warnings(c=noise(0)) == ["c: it repeats x"]
    assert "12 ids have 10 to 10 rows each" in warnings(patient=range(12))[0]
    assert "c: 1000000000 is far from" in warnings(c=[1e9, *noise(2)[1:]])[0]
    assert warnings(y=[None, *noise(1)[1:]]) == ["1 row without a target will be left out"]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("egfr", [">60"] * 9 + list(range(10, 13)), Column("egfr")),
        ("age", [*range(60, 90), "> 89"], Column("age")),
        ("age", [*range(60, 90), *["90+"] * 9], Column("age")),
        ("protein", ["neg", "1+", "2+"], Column("protein", ("1+", "2+", "neg"))),
        ("seen", ["31JAN2024", "01FEB2024:14:30:00"], Column("seen", date=True)),
        ("band", ["<65", ">=65"], Column("band", ("<65", ">=65"))),
        ("diag_1", [410, 250.01, "V57"], Column("diag_1", ("250.01", "410", "V57"))),
        ("area", ["01067", "80331"], Column("area", ("01067", "80331"))),
        ("admission_type_id", [1, 2.0, 3], Column("admission_type_id", ("1", "2", "3"))),
        ("ward", [1, 2, 3], Column("ward", ("1", "2", "3"))),
        ("dx_score", [1.5, 2, 3], Column("dx_score")),
        ("sex", ["male", "female", "female", "female."], Column("sex", ("female", "male"))),
        ("kids", [1, 2, "3 or more"], Column("kids", ("1", "2", "3 or more"))),
        ("seen", range(20240101, 20240130), Column("seen", date=True)),
        ("seen", ["2024-01-31 10:00:00 UTC", "2024-02-01"], Column("seen", date=True)),
        ("number of diagnoses", [1, 2, 3], Column("number of diagnoses")),
        ("seen", ["2024-01-31", "1 Feb 2024"], Column("seen", date=True)),
    ],
)
def test_limits_codes_and_dates(name, values, expected):
    assert draft_schema([table(**{name: values})]).schema.inputs[1] == expected


def test_a_value_with_a_limit_is_that_limit():
    cells = Cells.of_values(["> 89", "<0.5", "90+", "=<5", "≧7", "Under 5", "90 or older"])
    assert cells.read(Column("x")).tolist() == [89, 0.5, 90, 5, 7, 5, 90]


def test_a_duration_in_text_is_in_days():
    cells = Cells.of_values(["2 days 12:00:00", "1 day, 6:00:00", "-1 days +18:00:00"])
    assert cells.read(Column("x")).tolist() == [2.5, 1.25, -0.25]


def test_a_date_that_stands_for_none_is_missing():
    rows = table(left=["13/01/2024", "14/01/2024", "31/12/9999"])
    rows = Table({name: replace(rows[name], dates="day-first") for name in rows.columns})
    left = draft_schema([rows]).schema.inputs[1]
    assert left.missing == ("9999-12-31",) and np.isnan(rows.read(left)).sum() == ROWS / 3


def test_of_many_codes_the_commonest_are_kept():
    codes = np.repeat(np.arange(100, 220), np.arange(10, 130))
    numbers = Cells.of_numbers(np.arange(len(codes)) % 7.0)
    draft = draft_schema([Table({"icd9": Cells.of_values(codes.tolist()), "y": numbers})])
    assert draft.schema.inputs[0].levels == tuple(map(str, range(120, 220)))
    assert "kept the 100 commonest of 120" in draft.notes[0]


def test_an_input_that_is_blank_wherever_there_is_a_target_is_left_out():
    draft = draft_schema([table(height=[None, 170, None, 180], y=[1.5, None, 2.5, None])])
    assert "height: left out, as it is blank wherever there is a target" in draft.notes


def test_duplicate_rows_are_noticed():
    twice = {"x": noise(0)[:60], "y": noise(1)[:60]}
    assert warnings(**twice)[0].startswith("60 rows of 120 are duplicates")


def test_numbers_that_may_be_a_spreadsheets_dates_are_pointed_out():
    assert "may be dates" in draft_schema([table(admitted=45_000 + noise(2).round())]).notes[0]
    assert not draft_schema([table(income=900 * noise(2))]).notes


@pytest.mark.parametrize("last", [["2024-01-31"], [None], [f"remark {n}" for n in range(ROWS)]])
def test_a_last_column_that_cannot_be_a_target_is_passed_over(last):
    rows = table()
    columns = {"x": rows["x"], "y": rows["y"], "last": table(last=last)["last"]}
    assert draft_schema([Table(columns)]).target == "y"


def test_a_catalogue_lists_both_no_and_yes_however_rare():
    rows = table(dialysis=[1] * 3 + [0] * ROWS, smoker=["Yes"] * 3 + ["No"] * ROWS)
    columns = draft_catalogue(rows, None, Dialect())[0].columns
    assert [column.levels for column in columns[1:3]] == [("0", "1"), ("No", "yes")]
