import bz2
import gzip
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fedxai_core import limits
from fedxai_core.errors import FedxaiError
from fedxai_core.schema import Column, Schema
from fedxai_core.tables import ReadOptions, draft_schema, read_table
from tests.handmade import write_workbook

SCHEMA = Schema(Column("cost"), (Column("größe"), Column("site", ("Köln", "Lyon"))))
CLEAN = "größe,site,cost\n1.5,Köln,1200.5\n-2.25,Lyon,30\n,Köln,7\n"
X, Y = [[1.5, 0], [-2.25, 1], [np.nan, 0]], [1200.5, 30, 7]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"')
    .replace("-2.25", '"-2,25"')
    .replace("1200.5", '"1200,5"'),
    "thousands": CLEAN.replace("1200.5", '"$1,200.50"'),
    "thousands with points": GERMAN.replace("1200,5", "1.200,5"),
    "accounting": CLEAN.replace("-2.25", "(2.25)"),
    "typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "bom": CLEAN.encode("utf-8-sig"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "decomposed accents": CLEAN.replace("ö", "o\N{COMBINING DIAERESIS}"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "aligned": ' größe  site    cost\n   1.5  Köln  1200.5\n -2.25  Lyon      30\n ""  "Köln" 7\n',
    "arff": "% a comment\n@RELATION r\n@attribute 'größe' real\n@attribute site {Köln,Lyon}\n"
    "@attribute cost numeric\n@data\n1.5, 'Köln', 1200.5\n% more\n-2.25,Lyon,30\n?,Köln,7\n",
    "arff with spaces and remarks": "@relation r\n@attribute größe real\n@attribute site string\n"
    "@attribute cost real\n@data\n1.5\tKöln\t1200.5 % one\n-2.25 'Lyon' 30\n?,Köln,7 % two\n",
    "aligned with row names": "größe site cost\n1 1.5 Köln 1200.5\n2 -2.25 Lyon 30\n4 NA Köln 7\n",
    "aligned by numpy": "# größe site cost\n1.5 Köln 1200.5\n-2.25 Lyon 30\nnan Köln 7\n",
    "a full stop after a level": CLEAN.replace("Lyon", "Lyon."),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN[:-1],
    "empty rows": "\n" + CLEAN.replace("30\n", "30\n\n,,\n  \n") + ",,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separator after each row": CLEAN.replace("\n", ",\n").replace("cost,", "cost"),
    "title": "Costs by site, final\n\n" + CLEAN,
    "padded title": "Costs;;\nYear;2024;\n;;\n" + GERMAN,
    "separator hint": "sep=;\n" + GERMAN,
    "a null byte": CLEAN.replace("Lyon", "Lyon\0"),
    "case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , "),
    "column order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
    "unnamed index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "column twice": "".join(f"{line},{line.split(',')[2]}\n" for line in CLEAN.splitlines()),
    "line break in a name": CLEAN.replace("site", '"site\n"'),
}


def assert_clean(table):
    rows, kept = table.rows(SCHEMA)
    assert_array_equal(rows.x, X)
    assert rows.y.tolist() == Y and kept.all()


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_of_a_file_give_the_same_rows(read, name):
    assert_clean(read(VARIANTS[name]))


@pytest.mark.parametrize(
    ("name", "target", "rows", "mean"),
    [
        ("winequality-red.csv", "quality", 1599, 5.63602),
        ("winequality-white.csv", "quality", 4898, 5.87791),
        ("synchronous_machine.csv", "If", 557, 1.53066),
        ("AirQualityUCI.csv", "C6H6(GT)", 9357, 10.08311),
        ("SkillCraft1_Dataset.csv", "LeagueIndex", 3395, 4.18409),
        ("parkinsons_updrs.data", "total_UPDRS", 5875, 29.01894),
        ("insurance.csv", "charges", 1338, 13270.42227),
        ("Concrete_Data.xls", None, 1030, 35.81784),
    ],
)
def test_public_files_as_their_owners_saved_them(data_dir, name, target, rows, mean):
    table = read_table(data_dir / "as-saved" / name)
    assert len(table) == rows
    y = table.rows(draft_schema([table], target).schema)[0].y
    assert y.mean() == pytest.approx(mean, abs=6e-6)


def test_a_workbook_with_a_title_and_a_number_stored_as_text(tmp_path):
    rows = [["Costs"], [], ["größe", "site", "cost"], [1.5, "Köln", "1200,5"], [-2.25, "Lyon", 30]]
    rows.append([None, "Köln", 7])
    assert_clean(read_table(write_workbook(tmp_path / "one.xlsx", empty=[], costs=rows)))
    two = write_workbook(tmp_path / "two.xlsx", old=rows[:4], new=rows)
    with pytest.raises(FedxaiError, match="set sheet to one of its sheets: 'old', 'new'"):
        read_table(two)
    assert_clean(read_table(two, ReadOptions(sheet="NEW")))


def test_parquet(tmp_path):
    columns = {
        "größe": pa.array([1.5, -2.25, None], pa.float32()),
        "site": pa.array(["Köln", "Lyon", "Köln"]).dictionary_encode(),
        "tags": [[1], [], None],
        "id": [2**60, 2**60 + 1, None],
        "cost": Y,
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "rows")
    table = read_table(tmp_path / "rows")
    assert_clean(table)
    assert len(set(table["id"].labels())) == 3
    pyarrow.parquet.write_table(pa.table({"a": pa.nulls(limits.ROWS + 1)}), tmp_path / "long")
    with pytest.raises(FedxaiError, match="10,000,001 rows is over the limit"):
        read_table(tmp_path / "long")


@pytest.mark.parametrize(
    ("content", "message", "setting", "values"),
    [
        ('a,b\n1,2\n\n3,"1,234"\n', "line 4 has '1,234'.*decimal", {"decimal": "."}, [2, 1234]),
        ("a;b\n1;1.234\n", "line 2 has '1.234'.*decimal", {"decimal": ","}, [1234]),
        ("a;b\n0.5;1\n \n1;2,5\n", "line 4 has '2,5' but line 2", {"decimal": ","}, [1, 2.5]),
        ("1,2\n3,4\n", "line 1 .*header", {"header": 0}, [2, 4]),
        ("a,2024\n3,4\n", "line 1 .*header", {"header": 1}, [4]),
        (
            "T\na,b\n1,2\n3,4,5\n6,7\n",
            "line 4 has 3 cells.*skip-ragged",
            {"skip_ragged": True},
            [2, 7],
        ),
        ("a,b\n1,2\n3\n6,7\n", "line 3 has 1 cell .*skip-ragged", {"skip_ragged": True}, [2, 7]),
        ("a,b\nx,2\ny,3\nTotal,5\n", "totals: set footer", {"footer": 1}, [2, 3]),
        ("a,b\nx,2\nTotal,5\n", "totals: set footer", {"footer": 0}, [2, 5]),
        ("a,b\n1,2\n".encode("utf-16-le"), "set encoding", {"encoding": "utf-16-le"}, [2]),
    ],
)
def test_an_ambiguous_file_names_the_line_and_the_setting(read, content, message, setting, values):
    with pytest.raises(FedxaiError, match=message):
        read(content)
    table = read(content, **setting)
    assert table[table.columns[-1]].numbers.tolist() == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n,,\n", "empty"),
        ("a,A,b\n1,2,3\n", "both are named 'A'"),
        ('a,b\n1,x\n2,"y\n3,z\n4,z\n', "line 3 opens a quote that is never closed"),
        ('a,b\n1,x\n2,"y\n3,z\n4,"z\n', "line 3 opens a quote that takes in a row"),
        (bytes(range(256)), "no format that fedxai reads"),
        (bz2.compress(b"a,b\n1,2\n"), "compressed, and not by gzip"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], "ended before"),
        (b'[{"a": 1, "b": 2}]', "it is JSON"),
        (b"<html><table>", "it is HTML"),
        (b"%PDF-1.7", "it is a PDF"),
        (b"<stata_dta> cut short", "cannot be read as a Stata file"),
        ("@relation r\n@attribute a real\n@data\n{0 1}\n", "sparse ARFF"),
        (b"PK\x03\x04 cut short", "cannot be read as a spreadsheet"),
        (b"PAR1\x15 cut short", "cannot be read as Parquet"),
        ("a" * 2**21, "over the limit"),
        ("a," * limits.COLUMNS + "b\n", "2,001 columns is over the limit"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_is_no_table_is_refused_by_name(read, content, message):
    with pytest.raises(FedxaiError, match=rf"rows\.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_too_many_rows_are_refused_before_any_is_parsed(read, end):
    with pytest.raises(FedxaiError, match="limit of 10,000,000 rows"):
        read(f"a,b{end}ragged{end}" + f"1,2{end}" * (limits.ROWS + 5000))


def test_one_row_over_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 3)
    assert len(read("a,b\n" + "1,2\n" * 3)) == 3
    with pytest.raises(FedxaiError, match="4 rows is over the limit"):
        read("a,b\n" + "1,2\n" * 4)


def test_what_comes_late_in_a_long_file_counts(read):
    start = "a;b\n" + "1;east\n" * 100_000
    table = read((start + "1,234;Köln\n0,5;?\n").encode("cp1252"))
    assert table["a"].numbers[-3:].tolist() == [1, 1.234, 0.5]
    assert table["b"].text(100_000) == "Köln"
    with pytest.raises(FedxaiError, match="line 100002 has '1,234'"):
        read(start + "1,234;x\n")


def test_a_single_column_and_a_cell_of_several_lines(read):
    assert read("a, in mm\n1.5\n2.5\n3.5\n")["a, in mm"].numbers.tolist() == [1.5, 2.5, 3.5]
    assert read("One\nTwo\nThree\na,b\n1,2\n").columns == ("a", "b")
    assert read('a,b\n1,"one, two\nthree, four"\n')["b"].text(0) == "one, two three, four"


@given(st.binary(max_size=60) | st.text('ab12,,;."\n\n\r\t -é', max_size=60))
def test_any_bytes_give_a_table_or_a_message(read, content):
    try:
        table = read(content)
    except FedxaiError as error:
        assert "rows.csv" in str(error)
    else:
        assert {len(table[name]) for name in table.columns} == {len(table)}


def test_no_one_line_decides_the_separator_or_the_encoding(read):
    lines = ["mass, kg;size, m", *["70,5;1,75"] * 40]
    for place in range(1, len(lines)):
        odd = "\n".join([*lines[:place], "7,'a',5;1", *lines[place:]])
        assert read(odd).columns == ("mass, kg", "size, m")
    for usual, other in (("utf-8", "cp1252"), ("cp1252", "utf-8")):
        with pytest.raises(FedxaiError, match="set encoding"):
            read(CLEAN.encode(usual) + "1,Köln,2\n".encode(other))


@pytest.mark.parametrize("units", ["cm,,EUR", "-,,-", "[m],name,10^3 EUR"])
def test_a_row_of_units_is_left_out(read, units):
    header, body = CLEAN.split("\n", 1)
    table = read(f"{header}\n{units}\n{body * 2}")
    assert_clean(table.take(slice(3)))
    assert len(table) == 6 and "units" in table.notes[0]


@pytest.mark.parametrize("row", ["low,Köln,none", "?,Bonn,n/a", "low,Bonn,3"])
def test_a_first_row_with_gaps_is_no_row_of_units(read, row):
    header, body = CLEAN.split("\n", 1)
    assert len(read(f"{header}\n{row}\n{body * 2}")) == 7


USUAL_LINES = {
    "x,seen,y": "{n}.5,0{n}/03/2024,{m}",
    "x;seen;y": "{n},5;1{n}/03/2024;{n},{m}",
    ",x,y": "{m},{n},é{n}",
    "x  seen y": "{n}  03/1{n}/2024 {m}",
    "x\ty": "a{n}\tb, c",
}
PARTS = ["0,5", "0.5", "1,234", "13/03/2024", "03/13/2024", "Jane", "'", '"', *",,;;\t| é"]


@given(st.sampled_from(list(USUAL_LINES)), st.lists(st.sampled_from(PARTS)), st.integers(0, 60))
def test_one_line_changes_no_other_row_unless_there_is_a_message(read, header, parts, place):
    def rows(table):
        cells = [table[name] for name in table.columns]
        days = [np.nan_to_num(column.read(Column("d", date=True))).tolist() for column in cells]
        return set(zip(*(column.texts() for column in cells), *days, strict=True))

    lines = [USUAL_LINES[header].format(n=n % 9 + 1, m=100 + n) for n in range(60)]
    before = read("\n".join([header, *lines]))
    assert not before.doubts
    with suppress(FedxaiError):
        after = read("\n".join([header, *lines[:place], "".join(parts), *lines[place:]]))
        assert after.doubts or (after.columns == before.columns and rows(after) >= rows(before))
