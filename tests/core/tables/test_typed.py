"""Formats whose cells have types or labels."""

import uuid
import zipfile
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

from fedxai_core.errors import FedxaiError
from fedxai_core.schema import Column
from fedxai_core.tables import draft_schema, read_table
from fedxai_core.tables.memory import table_of
from tests.handmade import write_workbook

NAN = np.nan
SURVEY = pd.DataFrame({"sex": [1.0, 2.0] * 20, "age": [*range(30, 68), 90, 99.0]})
LABELS = {"sex": {1: "man", 2: "woman"}, "age": {90: "90 or older", 99: "Refused"}}


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_labels_are_levels_and_a_code_for_no_answer_is_missing(tmp_path, write):
    write(SURVEY, tmp_path / "survey", variable_value_labels=LABELS)
    table = read_table(tmp_path / "survey")
    assert draft_schema([table]).schema.inputs == (Column("sex", ("man", "woman")),)
    assert_array_equal(table["age"].numbers[-3:], [67, 90, NAN])


def test_spss_missing_ranges_and_transport_files(tmp_path):
    pyreadstat.write_sav(SURVEY, tmp_path / "spss", missing_ranges={"age": [{"lo": 90, "hi": 99}]})
    assert_array_equal(read_table(tmp_path / "spss")["age"].numbers[-3:], [67, NAN, NAN])
    for write in (pyreadstat.write_xport, pyreadstat.write_por):
        write(SURVEY, tmp_path / "moved")
        assert read_table(tmp_path / "moved")["age"].numbers.tolist() == SURVEY["age"].tolist()


def test_keels_output_comes_last(read):
    table = read(
        "@relation r\n@attribute y real [0.0, 9.0]\n@attribute x integer[1,3]\n"
        "@inputs x\n@outputs y\n@data\n0.5, 1\n<null>, 2\n"
    )
    assert table.columns == ("x", "y")
    assert_array_equal(table["y"].numbers, [0.5, NAN])


def test_a_warehouses_types_keep_their_meaning(tmp_path):
    columns = {
        "token": pa.array([uuid.UUID(int=n).bytes for n in (1, 2)], pa.uuid()),
        "id": pa.array([Decimal(10**17 + n) for n in (1, 2)]),
        "single": pa.array([36.6, 999.9], pa.float32()),
        "decimal": pa.array([Decimal("36.60"), Decimal("999.90")]),
        "wait": [timedelta(days=3), timedelta(hours=12)],
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "rows")
    table = read_table(tmp_path / "rows")
    assert len(set(table["token"].labels())) == len(set(table["id"].labels())) == 2
    for name in ("single", "decimal"):
        assert_array_equal(table.read(Column(name, missing=("999.9",))), [36.6, NAN])
    assert table.read(Column("wait")).tolist() == [3, 0.5]


def test_a_stored_index_is_not_the_target(tmp_path):
    SURVEY.iloc[[0, 3, 4]].to_parquet(tmp_path / "rows")
    assert read_table(tmp_path / "rows").columns == ("sex", "age")
    SURVEY.set_index("age").to_parquet(tmp_path / "rows")
    assert read_table(tmp_path / "rows").columns == ("age", "sex")


def test_repeated_names_take_the_heading_above_them(tmp_path):
    rows = [[None, "Visit 1", None, "Visit 2"], ["age", "SBP", "HR", "SBP", "HR"], [1, 2, 3, 4, 5]]
    names = read_table(write_workbook(tmp_path / "rows.xlsx", visits=rows)).columns
    assert names == ("age", "Visit 1 SBP", "Visit 1 HR", "Visit 2 SBP", "Visit 2 HR")


def test_a_stray_cell_far_down_a_sheet_does_not_stretch_it(tmp_path):
    def with_stray(place):
        plain = write_workbook(tmp_path / "plain", stays=[["a", "b"], [1, 2], [3, 4], [77]])
        with zipfile.ZipFile(plain) as book, zipfile.ZipFile(tmp_path / "stray", "w") as copy:
            for name in book.namelist():
                copy.writestr(name, book.read(name).replace(b'"A4"', place))
        return read_table(tmp_path / "stray")

    # Every cell up to this one would take 60 GB.
    table = with_stray(b'"BTZ1048576"')
    assert table.columns == ("a", "b") and table["b"].numbers[:2].tolist() == [2, 4]
    with pytest.raises(FedxaiError, match="16,384 columns is over the limit"):
        with_stray(b'"XFD1048576"')


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        ([30, 41, -8, 998], {-8: "Weiß nicht", 998: "Not sure"}, [30, 41, NAN, NAN]),
        ([*[-1] * 40, 2.5, 4], {-1: "Not applicable"}, [NAN, NAN, 2.5, 4]),
        ([*[0] * 40, 2.5, 4], {0: "None"}, [0, 0, 2.5, 4]),
        ([1, 2, 4, 5], {1: "poor", 5: "great"}, [1, 2, 4, 5]),
        ([86, 87, 88, 89], {86: "86", 87: "87", 88: "88", 89: "89 or older"}, [86, 87, 88, 89]),
    ],
)
def test_a_quantity_with_some_labels_stays_one(tmp_path, values, labels, expected):
    frame = pd.DataFrame({"v": np.array(values, float), "w": 1.0})
    pyreadstat.write_sav(frame, tmp_path / "survey", variable_value_labels={"v": labels})
    cells = read_table(tmp_path / "survey")["v"]
    assert cells.kind is None
    assert_array_equal(cells.numbers[-4:], expected)


def test_float32_and_categories_of_numbers_keep_their_meaning(tmp_path):
    frame = pd.DataFrame({"t": np.array([36.6, 999.9], "f4")})
    frame.to_stata(tmp_path / "stata")
    frame.astype("category").to_parquet(tmp_path / "parquet")
    coded = [read_table(tmp_path / "parquet"), table_of(frame.astype("category"))]
    for table in (read_table(tmp_path / "stata"), *coded):
        assert table["t"].numbers.tolist() == [36.6, 999.9]
    assert [table["t"].kind for table in coded] == ["category"] * 2


def test_labels_that_are_bands_are_levels(tmp_path):
    bands = {"sex": {1: "<65", 2: "65+"}}
    pyreadstat.write_sav(SURVEY, tmp_path / "survey", variable_value_labels=bands)
    assert draft_schema([read_table(tmp_path / "survey")]).schema.inputs[0].levels == ("65+", "<65")


def test_a_stray_cell_far_down_an_opendocument_sheet(tmp_path):
    def row(*cells, times=1):
        start = f'<table:table-row table:number-rows-repeated="{times}">'
        return start + "".join(cells) + "</table:table-row>"

    name = '<table:table-cell office:value-type="string" office:string-value="a"/>'
    one = '<table:table-cell office:value-type="float" office:value="1"/>'
    gap = '<table:table-cell table:number-columns-repeated="300"/>'
    rows = row(name) + row(one, times=1500) + row(gap, times=10**6) + row(gap, one)
    with zipfile.ZipFile(tmp_path / "stray", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<table:table table:name="s">{rows}</table:table>')
    # Every cell up to the last would take 10 GB.
    assert np.nansum(read_table(tmp_path / "stray")["a"].numbers) == 1500
