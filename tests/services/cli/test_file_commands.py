import io
import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fedxai_core.errors import FedxaiError
from fedxai_core.model.file import encode_model
from fedxai_core.tables.memory import table_of
from fedxai_services.cli.main import app
from tests.core.explain.models import cells_of, made_up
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
    assert result.stdout == "prediction,rule\n6,1\n37.5,2\n5,1\n7,1\n"
    assert "such as 'old', and counts as missing (row 4)" in result.stderr
    assert """'=1+1', which counts as "other" (row 2)""" in result.stderr
    assert run("predict model.json rows.csv --inference average").stdout.split()[2] == "29.75,2"


def rows_for(method, outcome, **more):
    model, x = made_up(method, outcome, hostile=True)
    Path("model.json").write_bytes(encode_model(model))
    rows = pd.DataFrame(cells_of(model, x) | more)
    rows.to_csv("rows.csv", index=False)
    return model, rows


def predicted(options=""):
    output = run(f"predict model.json rows.csv {options}").stdout
    return pd.read_csv(io.StringIO(output))


def test_a_number_has_an_interval():
    model, rows = rows_for("tsk", "number")
    found = predicted("--interval")
    assert list(found) == ["prediction", "rule", "low", "high"]
    assert np.allclose(found.prediction, model.predict(rows))
    assert np.allclose(found[["low", "high"]], model.interval(rows))


def test_classes_have_probabilities_and_stay_text_in_a_spreadsheet():
    model, rows = rows_for("tsk", "classes")
    found, names = predicted(), [f"P({level})" for level in model.schema.target.levels]
    assert list(found) == ["prediction", *names, "rule"] and "'=1+1" in set(found.prediction)
    assert (found.prediction.str.removeprefix("'") == model.predict(rows)).all()
    assert np.allclose(found[names], model.probabilities(rows))


def test_an_amount_is_per_unit_of_exposure_and_expected_over_it():
    model, rows = rows_for("additive", "amount", years=[2, None] * 60)
    found = predicted()
    assert np.allclose(found.prediction, model.predict(rows)) and found.rule.isna().all()
    assert np.allclose(found.expected, found.prediction * rows.years, equal_nan=True)


def test_each_row_beyond_a_range_or_without_a_rule_is_named():
    model, rows = rows_for("merge", "binary")
    notes = run("predict model.json rows.csv").stderr

    def named(words):
        listed = re.search(rf"{words}.*\(rows (.*)\)", notes)[1]
        ends = [list(map(int, stretch.split("-"))) for stretch in listed.split(", ")]
        return [row - 1 for one in ends for row in range(one[0], one[-1] + 1)]

    age = rows.iloc[:, 0]
    assert named("range of 18 to 100") == list(rows.index[(age < 18) | (age > 100)])
    assert named("no rule holds") == list(rows.index[predicted().rule.isna()])
    assert not model.predictor.firing(table_of(rows).inputs(model.schema))[named("no rule")].any()
    shown = run(f"explain model.json rows.csv --row {named('no rule')[0] + 1}").stdout
    assert "no rule holds" in shown and "  IF " not in shown
    row = named("range of 18 to 100")[0] + 1
    assert "outside the model's range" in run(f"explain model.json rows.csv --row {row}").stdout


@pytest.mark.parametrize(
    ("method", "outcome", "drawn"),
    [("additive", "binary", "adds to log odds"), ("tsk", "classes", "probability")],
)
def test_a_model_and_a_row_are_drawn_in_the_outcomes_language(method, outcome, drawn):
    rows_for(method, outcome)
    run("explain model.json --plot model.svg")
    shown = run("explain model.json rows.csv --row 1 --plot row.svg").stdout
    assert drawn in Path("model.svg").read_text() and "log odds" in Path("row.svg").read_text()
    assert re.match(r"Predicted .*\d%", " ".join(shown.split()))


def test_the_exported_query_gives_the_same_on_an_imported_file():
    rows_for("tsk", "number", id=range(120))
    query = run("export model.json --sql sqlite --keep id --interval").stdout
    with closing(sqlite3.connect(":memory:")) as database:
        pd.read_csv("rows.csv", dtype=str, na_filter=False).to_sql("rows", database)
        found = pd.read_sql(query, database)
    assert list(found.pop("id")) == list(map(str, range(120)))
    pd.testing.assert_frame_equal(found, predicted("--interval"), atol=1e-9)


def test_read_options_reach_the_reader():
    Path("odd.csv").write_text("age:ward\n1,000:west\nragged\n")
    result = run("predict model.json odd.csv --separator : --decimal . --skip-ragged")
    assert result.stdout.split()[1:] == ["507,2"] and "1 ragged line" in result.stderr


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
    assert "(base) 27.75 age 55 +7.50 ward other +2.25 = stay 37.50" in shown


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
        ("predict model.json rows.csv --interval", "no prediction intervals"),
        ("predict rows.csv model.json", "the model file rows.csv is not valid"),
        ("predict model.json absent.csv", "cannot read absent.csv"),
        ("predict model.json rows.csv --encoding nonsense", "'nonsense' is not known"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(FedxaiError, match=message):
        run(line)


def test_an_empty_column_does_not_pass_unnoticed():
    Path("empty.csv").write_text("age,ward\n,east\n,west\n")
    assert run("predict model.json empty.csv").stderr == "note: age is missing in every row\n"


def test_a_row_of_units_does_not_pass_unnoticed():
    Path("units.csv").write_text("age,ward\n-,\n30,east\n")
    assert (
        "no input at all, as in a row of units (row 1)"
        in run("predict model.json units.csv").stderr
    )
