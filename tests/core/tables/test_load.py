"""A client's own reading, under its catalogue."""

import gzip
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from numpy.testing import assert_array_equal

from fedxai_core.errors import FedxaiError
from fedxai_core.tables import lines
from fedxai_core.tables.catalogue import Catalogue, CatalogueColumn, Dialect
from fedxai_core.tables.findings import shortcomings
from fedxai_core.tables.load import load_file

NAN = np.nan
COLUMNS = (
    CatalogueColumn("x", "number", missing=("-200",)),
    CatalogueColumn("ward", "category", ("Köln", "2")),
    CatalogueColumn("seen", "date"),
)
CATALOGUE = Catalogue(version=1, person_column="who", rows_per_person=5, slots=20, columns=COLUMNS)
HEADER = "who,x,note,ward,seen"
ROWS = [
    "a,1.5,,Köln,2024-01-31",
    '7,"1,234","say ""hi"", twice",2.0,',
    '007,-200,5" disk,west,01/02/2024',
    "a,>89,x,,20240201",
    '12345678901234567890,1e3,"",köln,2024-02-01 12:00',
]
PIECES = [b",", b",", b";", b'"', b'""', b"\r", b"\0", b"\x1a", b"\xef\xbb\xbf", b"\xe9", b"\xc3"]
PIECES += [b"3,5", b"0.5", b"007", b"true", b"Sum", b"a", b"31/01/2024", b"1e999", b"9" * 30, b" "]
PIECES += [
    "\u2028".encode(),
    "\x85".encode(),
    "٣".encode(),
    b"9999-12-31T23:59-23:00",
    b"0000-00-00",
]
CELL = st.lists(st.sampled_from(PIECES[3:]) | st.binary(max_size=3), max_size=3).map(b"".join)
LINE = (
    st.binary(max_size=40)
    | st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join)
    | st.lists(CELL, min_size=5, max_size=5).map(b",".join)
).map(lambda line: line.replace(b"\n", b""))


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("load") / "rows"

    def load(content, catalogue=CATALOGUE, **dialect):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_file(path, replace(catalogue, read=Dialect(**dialect)))

    return load


def rows_of(loaded):
    slots = loaded.slots
    rows = zip(slots.persons[slots.filled], slots.values.T[slots.filled], strict=True)
    return Counter((person, values.tobytes()) for person, values in rows)


@settings(max_examples=200)
@given(
    LINE,
    st.integers(0, len(ROWS)),
    st.sampled_from(["utf-8", "cp1252"]),
    st.sampled_from([b"\n", b"\r\n"]),
    st.sampled_from(".,"),
    st.booleans(),
)
@example(b"Sum,9,,,", 5, "utf-8", b"\n", ".", True)
@example(b'b,1,"3,5",2,', 0, "utf-8", b"\n", ".", True)
@example(b'b,1,"open,2,', 1, "utf-8", b"\n", ".", True)
@example(b'b,1,x,2,"', 5, "utf-8", b"\n", ".", False)
@example(b'b,1,5" and,"2,', 0, "utf-8", b"\n", ".", True)
@example(b"b,1,,K\xf6ln,", 2, "utf-8", b"\n", ".", True)
@example(b",1,,2,", 2, "utf-8", b"\n", ".", True)
@example(b"b,1,,2,\rc,2,,2,", 2, "utf-8", b"\n", ".", True)
@example(b"b,1,,2,31/01/2024", 2, "utf-8", b"\n", ".", True)
@example(b"b,1," + b"x" * 2**21 + b",2,", 2, "utf-8", b"\n", ".", True)
def test_one_line_of_any_bytes_adds_at_most_one_row(load, line, place, encoding, end, mark, closed):
    def rows(body):
        content = end.join([HEADER.encode(), *body]) + end * closed
        return rows_of(load(content, encoding=encoding, decimal=mark))

    body = [row.encode(encoding) for row in ROWS]
    before, after = rows(body), rows([*body[:place], line, *body[place:]])
    assert before.total() == len(ROWS)
    assert not before - after and (after - before).total() <= 1


def test_where_a_block_ends_changes_nothing(load, monkeypatch):
    content = "\n".join([HEADER, *ROWS, 'b,"open', "x" * 300, *ROWS, "", "too,few", *ROWS])
    whole = load(content)
    monkeypatch.setattr(lines, "LONGEST_LINE", 64)
    assert rows_of(load(content)) == rows_of(whole) and rows_of(whole).total() == 15
    assert load(content).unparsed == whole.unparsed == 3


def test_a_site_reads_its_own_names_spellings_and_units(load):
    columns = (
        CatalogueColumn("creatinine", "number", source="Krea", missing=("999",), factor=0.5),
        CatalogueColumn(
            "sex", "category", ("female", "male"), spellings={"W": "female", "2": "male"}
        ),
        CatalogueColumn("seen", "date"),
    )
    catalogue = Catalogue(version=1, each_row_is_a_person=True, slots=5, columns=columns)
    text = "Title\nSEX;krea;seen\nw;1,5;02/01/1970\n2,0;999;\n;;\nother;<4;1970-01-03\n"
    dialect = {"separator": ";", "decimal": ",", "header": 2, "dates": "day-first"}
    expected = [[0.75, NAN, 2, NAN, NAN], [0, 1, 2, NAN, NAN], [1, NAN, 2, NAN, NAN]]
    assert_array_equal(load(text, catalogue, **dialect).slots.values, expected)
    packed = load(gzip.compress(text.encode()), catalogue, format="gzip", **dialect).slots
    assert_array_equal(packed.values, expected)
    assert packed.filled.tolist() == [True] * 3 + [False] * 2


def test_parquet_and_text_give_the_same_rows_and_persons(load):
    columns = {
        "unused": [[1], [2]],
        "who": [2**60 + 1, 7],
        "x": pa.array([0.1, -200], pa.float32()),
        "ward": [2, 3],
        "seen": np.array(["2024-01-31", "NaT"], "M8[D]"),
    }
    pyarrow.parquet.write_table(pa.table(columns), stream := pa.BufferOutputStream())
    text = f"{HEADER}\n{2**60 + 1},0.1,,2,2024-01-31\n7,-200,,3,"
    assert rows_of(load(stream.getvalue().to_pybytes(), format="parquet")) == rows_of(load(text))


def test_a_persons_rows_are_neighbours_and_a_row_without_one_is_left_out(load):
    loaded = load("who,x,ward,seen\na,1,,\nb,2,,\nA,3,,\nn/a,4,,\n,5,,\n")
    assert loaded.slots.values[0, :3].tolist() in ([1, 3, 2], [2, 1, 3])
    assert (loaded.anonymous, loaded.slots.filled.sum()) == (2, 3)


@pytest.mark.parametrize(
    ("content", "dialect", "message"),
    [
        ("who,x,ward\nsecret,1,2\n", {}, "has no column 'seen'$"),
        ("who,x,X,ward,seen\n", {}, "'x' twice"),
        (f"{HEADER}\n" + "secret,1,,2,\n" * 21, {}, "more rows than the catalogue has `slots`$"),
        (f"{HEADER}\rsecret,1,,2,\r", {}, "data convert"),
        ("secret", {"format": "gzip"}, "damaged, or not gzip$"),
        ("secret", {"format": "parquet"}, "damaged, or not parquet$"),
        ("", {"encoding": "utf-16"}, "one byte can change how other lines are read"),
    ],
)
def test_an_error_names_its_cause_and_no_cell(load, content, dialect, message):
    with pytest.raises(FedxaiError, match=message) as refusal:
        load(content, **dialect)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"person_column": None, "rows_per_person": None}, "say what a person is"),
        ({"each_row_is_a_person": True}, "say what a person is"),
        ({"person_column": "X"}, "cannot be on offer"),
        ({"columns": (CatalogueColumn("id", "number", source="who"),)}, "cannot be on offer"),
        ({"version": 2}, "of version 1"),
    ],
)
def test_a_catalogue_must_say_what_a_person_is_and_never_offers_it(settings, message):
    fields = {name: getattr(CATALOGUE, name) for name in Catalogue.__struct_fields__}
    with pytest.raises(FedxaiError, match=message):
        Catalogue(**fields | settings)


@pytest.mark.parametrize(
    ("body", "faults", "warnings"),
    [
        ("a,1,,2,2024-01-01\n", [], []),
        ("", ["it has no rows"], []),
        ("a,12 kg,,2,2024-01-01\n", ["'x' is a number in 0 of 1 row"], []),
        ("a,1,,yes,2024-01-01\n", ["'ward' is a listed level in 0"], []),
        ("a,1,,2,2024-01-01\nb,yes,,2,\nc,no,,2,\n", ["'x' is a number in 1 of 3"], []),
        ("a,1,,2,2024-01-01\n" * 19, [], ["19 of 20 slots", "14 rows lie past"]),
    ],
)
def test_a_site_that_would_add_nothing_is_told(load, body, faults, warnings):
    found = shortcomings(CATALOGUE, load(f"{HEADER}\n{body}"))
    for texts, starts in zip(found, (faults, warnings), strict=True):
        assert all(text.startswith(start) for text, start in zip(texts, starts, strict=True))
