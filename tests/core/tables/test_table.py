import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fedxai_core.errors import FedxaiError
from fedxai_core.schema import Column, Schema
from fedxai_core.tables.arrow import array_of, cells_of
from fedxai_core.tables.cells import Cells, tidy
from fedxai_core.tables.numbers import parse_number
from fedxai_core.tables.sample import sample_csv, sample_schema, sample_table
from fedxai_core.tables.write import write_text
from tests.handmade import ward_model

NAN = np.nan
SCHEMA = Schema(
    Column("y", missing=("-200",)),
    (Column("n", missing=("999",)), Column("c", ("Red", "2"), missing=("n/a",))),
)
CELLS = st.text("0123456789.,-+e ", max_size=6) | st.sampled_from(
    ["1,234", "1.234", "0,5", "0.5", "1e999", "inf", "nan", "?", "red", "0x10", "1_0", "9" * 70]
)


def test_cells_are_read_under_the_schema_and_none_raises(read):
    table = read(
        "Y,C,N\n1, RED ,1e999\n2,2.0,oops\n?,red,1\n-200.0,red,1\n3,blue,999\n4,N/A,5\n5,,TRUE"
    )
    rows, kept = table.rows(SCHEMA)
    assert kept.tolist() == [True, True, False, False, True, True, True]
    assert_array_equal(rows.x, [[NAN, 0], [NAN, 1], [NAN, 2], [5, NAN], [1, NAN]])
    assert rows.y.tolist() == [1, 2, 3, 4, 5]
    assert_array_equal(table.inputs(SCHEMA)[kept], rows.x)


def test_a_table_without_rows_or_without_values_fits_a_schema(read):
    assert read("y,c,n\n").rows(SCHEMA)[0].x.shape == (0, 2)
    assert_array_equal(read("y,c,n\n1,,\n").rows(SCHEMA)[0].x, [[NAN, NAN]])


def test_a_missing_column_is_named_beside_those_that_are_there(read):
    with pytest.raises(FedxaiError, match="has no column 'n': .* has .*'nn'"):
        read("y,c,nn\n1,2,3\n").rows(SCHEMA)


@given(st.lists(CELLS, min_size=1, max_size=4), CELLS, st.sampled_from(";\t"))
@example(["1.234"], "0,5", ";")
@example(["1.234"], "0,5", "\t")
@example(["1,234", "0,5"], "0.5", ";")
@example(["1,234", "0.5"], "0,5", "\t")
@example(["1,234"], "0,5", ";")
def test_another_row_never_changes_how_a_cell_is_read(read, cells, stray, separator):
    def inputs(cells):
        lines = [("y", "c", "n"), *(("1", cell, cell) for cell in cells)]
        return read("\n".join(map(separator.join, lines))).inputs(SCHEMA)

    try:
        alone, after, before = inputs(cells), inputs([*cells, stray]), inputs([stray, *cells])
    except FedxaiError as refusal:
        assert "set decimal" in str(refusal)
    else:
        assert_array_equal(after[:-1], alone)
        assert_array_equal(before[1:], alone)


def test_one_stray_byte_does_not_change_the_encoding_of_other_rows(read):
    with pytest.raises(FedxaiError, match="only a part of it is UTF-8"):
        read(b"a,b\n1,\xe9\n" + b"1,x\n" * 200_000 + "2,Köln\n".encode())


@given(st.lists(CELLS, min_size=1, max_size=12), st.sampled_from(".,"))
@example(["nan", "1e999"], ".")
@example(["1.5", "2"], ",")
@example(["0." + "3" * 70], ".")
@example([".5", "5.", "+.5e1", "1e5", "-0", "007"], ".")
def test_the_quick_path_agrees_with_reading_each_cell_alone(read, cells, mark):
    table = read("a;b\n" + "".join(f"1;{cell}\n" for cell in cells), decimal=mark)
    assert table["b"].blank.tolist() == [not tidy(cell) for cell in cells]
    assert_array_equal(table["b"].numbers, [parse_number(" ".join(c.split()), mark) for c in cells])


def test_labels_tell_persons_apart_and_never_change(read):
    ids = ["Ann", " ANN", "Bo", "7", "7.0", "12345678901234567890", "12345678901234567891"]
    labels = read("who,y\n" + "".join(f"{who},1\n" for who in ids))["Who"].labels().tolist()
    assert [labels.index(label) for label in labels] == [0, 0, 2, 3, 3, 5, 6]
    assert (labels[0], labels[3]) == (11957940740637538957, 0x401C000000000000)


@given(st.lists(CELLS, min_size=1, max_size=8), st.sampled_from(".,"))
@example(["007", "<0,5", "1.5", "1e-300", "0.1234567890123456789"], ",")
def test_a_written_table_reads_the_same_again(read, cells, mark):
    table = read("a;b\n" + "".join(f"1;{cell}\n" for cell in cells), decimal=mark)
    write_text(table, text := io.StringIO())
    again = read(text.getvalue(), decimal=mark)
    assert_array_equal(again["b"].numbers, table["b"].numbers)
    assert_array_equal(again["b"].labels(), table["b"].labels())


def test_a_long_column_of_words_reads_as_each_cell_does():
    cells = ["P 1", "p1", None, "2024-01-31 12:00", "n/a", "Köln", "007", "1.5", "<3", "1e3"] * 200
    quick, alone = cells_of(pa.array(cells)), Cells.of_values(cells)
    assert quick.texts() == alone.texts()
    assert_array_equal(quick.numbers, alone.numbers)
    assert_array_equal(quick.labels(), alone.labels())


@pytest.mark.parametrize(
    "column", [Column("c"), Column("c", date=True), Column("c", ("038", "38", "1,5", "true"))]
)
def test_values_survive_an_arrow_array(column):
    cells = ["038", 38, None, "1,5", "TRUE", "other", "2024-01-31 12:34:56", "1900-01-01", 0.1]
    values = Cells.of_values(cells).read(column)
    assert_array_equal(cells_of(array_of(values, column)).read(column), values)


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({"Ward": ["east", "north", None], "extra": 1, " AGE": [30, 70, -200]}),
        pd.DataFrame({"age": [30, 70, None], "ward": ["east", "north", None]}).convert_dtypes(),
        pd.DataFrame({"age": [30, 70, NAN], "ward": pd.Categorical(["east", "north", None])}),
        {"age": np.array([30, 70, np.inf]), "ward": ["east", "north", ""]},
        [{"age": 30, "ward": "east"}, {"WARD": "x", "age": "70"}, {"age": None, "ward": None}],
        [[30, "east"], [70, "north"], [NAN, None]],
    ],
)
def test_a_model_predicts_from_what_python_users_hold(data):
    assert_allclose(ward_model().predict(data), [6, 45, 5.5])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"agee": [1], "ward": ["east"]}), "no column 'age': it has 'agee'"),
        ({"age": ["30 years"], "ward": ["east"]}, "'30 years' in row 1 is not a number"),
        ({"age": [1, 2], "ward": ["east"]}, "differ in length"),
        (np.zeros((2, 3)), r"shape \(rows, 2\)"),
        (np.zeros((2, 2)), "'ward' is text"),
    ],
)
def test_a_model_refuses_what_it_would_misread(data, message):
    with pytest.raises(FedxaiError, match=message):
        ward_model().predict(data)


def test_the_sample_is_seeded_unlike_and_survives_csv(read):
    parts = [sample_table(site).rows(sample_schema())[0] for site in range(5)]
    assert sum(map(len, parts)) == 20_000 and len(parts[4]) == 3 * len(parts[0])
    assert parts[4].y.mean() > parts[0].y.mean() + 2 and np.isnan(parts[0].x).any()
    assert_array_equal(read(sample_csv(0)).inputs(sample_schema()), parts[0].x)


def test_an_idle_client_does_not_pay_for_libraries_it_does_not_use(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1.5,x\n?,\n")
    code = """if True:
        import sys, fedxai_core.tables.sample
        fedxai_core.tables.sample.sample_table(0)
        assert "pyarrow" not in sys.modules
        fedxai_core.tables.read_table(sys.argv[1])
        assert "pandas" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.csv"], check=True)
