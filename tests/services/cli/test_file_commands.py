import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import encode_model
from fedxai_services.cli.main import app
from tests.handmade import random_model, ward_model


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.json").write_bytes(encode_model(ward_model()))
    Path("rows.csv").write_text("Ward;Age;stay\neast;30;\n=1+1;55;?\nwest;;1\neast;old;2\n")


def run(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_predict_writes_a_line_of_numbers_for_every_row():
    result = run("predict model.json rows.csv")
    assert result.stdout == "prediction,rule\n6.0,1\n37.5,2\n5.0,1\n7.0,1\n"
    assert "such as 'old', and counts as missing (row 4)" in result.stderr
    assert """'=1+1', which counts as "other" (row 2)""" in result.stderr
    assert run("predict model.json rows.csv --inference average").stdout.split()[2] == "29.75,2"


def test_read_options_reach_the_reader():
    Path("odd.csv").write_text("age:ward\n1,000:west\nragged\n")
    result = run("predict model.json odd.csv --separator : --decimal . --skip-ragged")
    assert result.stdout.split()[1:] == ["507.0,2"] and "1 ragged line" in result.stderr


def test_a_network_predicts_without_a_rule_and_is_explained_by_shap():
    Path("net.json").write_bytes(encode_model(random_model(0, numbers=1, network=True)[0]))
    Path("one.csv").write_text("x0 (mm),kind\n1,a\n")
    prediction, rule = run("predict net.json one.csv").stdout.split()[1].split(",")
    found = json.loads(run("explain net.json one.csv --json").stdout)
    assert rule == "" and found["prediction"] == float(prediction) and found["shap"]
    assert "SHAP" in run("explain net.json one.csv").stdout
    assert "a network" in run("explain net.json").stdout


def test_predict_is_quiet_when_its_reader_goes_away():
    Path("long.csv").write_text("age,ward\n" + "30,east\n" * 200_000)
    command = [sys.executable, "-m", "fedxai_services", "predict", "model.json", "long.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"prediction,rule\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_explain_a_model_and_a_row():
    assert "IF   age is High" in run("explain model.json").stdout
    assert json.loads(run("explain model.json --json").stdout)["rules"]["2"] == (
        "IF age is High (over 50) THEN stay = 10 + 0.5 * age - 3 * [ward is west]"
    )
    shown = " ".join(run("explain model.json rows.csv --row 2").stdout.split())
    assert "Strength 2 0.75 0.75 1 0.25 0.25 Rule 2 (about 30 rows)" in shown
    assert "(base) 27.75 age 55 +7.50 ward other +2.25 (stay) 37.50" in shown


def test_plots_take_names_literally():
    name = r"$\broken{$<b>"
    Path("model.json").write_bytes(encode_model(ward_model(age=name)))
    Path("one.csv").write_text(f"{name},ward\n30,east\n")
    run("explain model.json --plot all.png")
    run("explain model.json one.csv --shap --plot row.svg")
    assert Path("all.png").read_bytes().startswith(b"\x89PNG")
    drawn = Path("row.svg").read_text()
    assert "SHAP values" in drawn and "<b>" not in drawn


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain model.json rows.csv --row 5", "from 1 to 4"),
        ("explain model.json rows.csv --row 0", "from 1 to 4"),
        ("explain model.json rows.csv", "with --row"),
        ("explain model.json --shap", "give a FILE"),
        ("explain model.json --plot rows.csv", "must end in"),
        ("predict rows.csv model.json", "the model file rows.csv is not valid"),
        ("predict model.json absent.csv", "cannot read absent.csv"),
        ("predict model.json rows.csv --encoding nonsense", "'nonsense' is not known"),
        ("data check rows.csv --schema-out rows.csv", "the data file itself"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(FedxaiError, match=message):
        run(line)


def test_the_sample_checks_out_against_its_own_schema():
    assert "generated" in run("data sample s --sites 2").stdout
    report = json.loads(run("data check s/hospital-1.csv --json --schema-out drafted.json").stdout)
    assert report["rows"] == report["rowsWithTarget"] == 2750
    assert "public" in report["warnings"][0]
    assert Path("drafted.json").read_text() == Path("s/schema.json").read_text()
    shown = run("data check s/hospital-2.csv --schema drafted.json").stdout
    assert "5,250 rows" in shown and "emergency, planned" in shown and "Warning" not in shown


def test_the_sample_overwrites_nothing():
    Path("schema.json").write_text("mine")
    with pytest.raises(FedxaiError, match="holds something else"):
        run("data sample .")
    assert Path("schema.json").read_text() == "mine" and not Path("hospital-1.csv").exists()


def test_data_check_shows_cells_as_text():
    Path("odd.csv").write_text("a\x1b[2J,y\n" + "x\x07,1\nz,2\n" * 10)
    shown = run("data check odd.csv").stdout
    assert shown.replace("\n", "").isprintable() and r"a\x1b[2J" in shown


def test_a_row_of_units_does_not_pass_unnoticed():
    Path("units.csv").write_text("age,ward\n-,\n30,east\n")
    assert (
        "no input at all, as in a row of units (row 1)"
        in run("predict model.json units.csv").stderr
    )
