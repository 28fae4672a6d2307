"""`fedxai data check`, `convert` and `sample`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fedxai_core.errors import FedxaiError
from fedxai_services.cli.main import app
from fedxai_services.config import load_catalogue
from tests.handmade import write_workbook

HEADER = ["patient id", "zip", "smoker", "seen", "ward", "stay"]
ZIPS, SMOKES = ("01067", "80331"), ("yes", "no", "no")
ROWS = [
    [
        n // 2,
        ZIPS[n % 2],
        SMOKES[n % 3],
        f"{n % 28 + 1}/02/2024",
        "rare" if n < 38 else "010",
        n / 7,
    ]
    for n in range(200)
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in [HEADER, *ROWS]))


def run(line):
    return CliRunner().invoke(app, ["data", *line.split()], catch_exceptions=False).stdout


def test_a_drafted_catalogue_has_no_bounds_no_person_and_no_level_of_under_20_persons():
    assert "patient id repeats" in run("check rows.csv --catalogue-out c.yaml")
    catalogue = load_catalogue(Path("c.yaml"))
    assert {column.name: column.levels or column.kind for column in catalogue.columns} == {
        "zip": ("01067", "80331"),
        "smoker": ("no", "yes"),
        "seen": "date",
        "ward": ("010",),
        "stay": "number",
    }
    assert not any(column.bounds for column in catalogue.columns)
    assert (catalogue.person_column, catalogue.slots) == ("patient id", 250)
    assert catalogue.read.dates == "day-first"
    found = json.loads(run("check rows.csv --catalogue c.yaml --json"))
    assert found == {
        "rows": 200,
        "faults": [],
        "warnings": ["'ward' is not a listed level in 38 rows"],
    }


def test_what_a_person_is_has_no_default_and_an_edited_catalogue_is_kept():
    run("sample s --sites 2")
    assert "until you state" in run("check s/hospital-1.csv --catalogue-out c.yaml")
    with pytest.raises(FedxaiError, match="say what a person is"):
        load_catalogue(Path("c.yaml"))
    run("check s/hospital-1.csv --catalogue-out c.yaml --each-row-is-a-person")
    assert load_catalogue(Path("c.yaml")) == load_catalogue(Path("s/hospital-1.catalogue.yaml"))
    with pytest.raises(FedxaiError, match="c.yaml exists"):
        run("check rows.csv --catalogue-out c.yaml")


@pytest.mark.parametrize("name", ["book.xlsx", "lines.csv", "total.csv --footer 1"])
def test_a_file_that_a_client_cannot_read_line_by_line_is_converted(name):
    text = Path("rows.csv").read_text()
    write_workbook(Path("book.xlsx"), stays=[HEADER, *ROWS])
    Path("lines.csv").write_text(text.replace("rare", '"rare\nward"'))
    Path("total.csv").write_text(text + "Total,,,,,99\n")
    with pytest.raises(FedxaiError, match="Run `fedxai data convert"):
        run(f"check {name} --catalogue-out c.yaml")
    run(f"convert {name} --out plain.csv")
    for file in ("plain", "rows"):
        run(f"check {file}.csv --catalogue-out {file}.yaml")
    assert Path("plain.yaml").read_text() == Path("rows.yaml").read_text()


def test_the_sample_checks_out_against_its_own_schema():
    assert "generated" in run("sample s --sites 2")
    report = json.loads(run("check s/hospital-1.csv --json --target readmitted --schema-out d"))
    assert report["rows"] == report["rowsWithTarget"] == 2750 and 0.1 < report["targetMean"] < 0.4
    assert "public" in report["warnings"][0]
    for schema in ("d", "s/schema.json"):
        shown = run(f"check s/hospital-2.csv --schema {schema}")
        assert "5,250 rows" in shown and "emergency, planned" in shown and "Warning" not in shown


@pytest.mark.parametrize(
    "line",
    [
        "check rows.csv --schema-out rows.csv",
        "check rows.csv --catalogue-out ./rows.csv",
        "convert rows.csv --out rows.csv",
        "sample .",
    ],
)
def test_nothing_is_overwritten(line):
    Path("schema.json").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(FedxaiError, match="choose another"):
        run(line)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_cells_are_shown_as_text():
    Path("odd.csv").write_text("a\x1b[2J,y\n" + "x\x07,1\nz,2\n" * 10)
    shown = run("check odd.csv")
    assert shown.replace("\n", "").isprintable() and r"a\x1b[2J" in shown


def test_accents_in_an_ascii_locale():
    Path("odd.csv").write_text("größe,ort\n" + "1,Köln\n2,Lyon\n" * 10, "utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [
        sys.executable,
        "-m",
        "fedxai_services",
        "data",
        "check",
        "odd.csv",
        "--target=größe",
    ]
    shown = subprocess.run(command, env=os.environ | locale, capture_output=True, check=True)
    assert "Köln, Lyon" in shown.stdout.decode()
