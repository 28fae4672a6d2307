"""`data compare` and `data score`, on the sample's unlike hospitals."""

import io
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from msgspec import structs
from sklearn.metrics import log_loss, roc_auc_score
from typer.testing import CliRunner

import fedxai
from fedxai_core.filters import Comparison
from fedxai_core.model.file import encode_model
from fedxai_core.schema import Column
from fedxai_core.spec import JobSpec
from fedxai_core.tables.memory import table_of
from fedxai_core.tables.sample import sample_catalogue, sample_csv, sample_schema, sample_table
from fedxai_services.cli.main import app
from fedxai_services.config import catalogue_yaml
from tests.browser import lay_out
from tests.core.study.made import described, run

SCHEMA = sample_schema()
SITES = [pd.read_csv(io.StringIO(sample_csv(site, 3))) for site in range(3)]
CRP, STAY = "CRP (mg/L)", "stay (days)"


def summary_of(sites, columns=SCHEMA.columns, by=""):
    table = table_of(pd.concat(sites))
    return described(columns, np.column_stack(list(map(table.read, columns))), by)


def flags(sites, columns=SCHEMA.columns):
    summary = summary_of(sites, columns)
    return [fedxai.compare(summary, site).flags for site in sites]


def with_site(number, **columns):
    return [site.assign(**columns) if n == number else site for n, site in enumerate(SITES)]


@cache
def model_for(target):
    schema = sample_schema(target)
    rows = sample_table(1, 3).rows(schema)[0]
    return run(
        JobSpec(schema, "additive", True), replace(rows, holdout=np.arange(len(rows)) % 5 == 0)
    )


def test_honest_unlike_sites_are_not_flagged():
    assert flags(SITES) == [{}, {}, {}]


@pytest.mark.parametrize("site", range(3))
@pytest.mark.parametrize(
    ("name", "factor"), [(CRP, 0.1), ("eGFR (mL/min)", 88.4), ("BMI (kg/m2)", 2.2)]
)
def test_a_site_in_other_units_is_flagged_and_no_other(site, name, factor):
    found = flags(with_site(site, **{name: SITES[site][name] * factor}))
    assert list(found.pop(site)) == [name] and found == [{}, {}]


def test_other_units_are_flagged_in_a_column_around_zero():
    rng = np.random.default_rng(0)
    sites = [pd.DataFrame({"change": rng.normal(0, scale, 2000)}) for scale in (1, 1.5, 100)]
    assert list(map(len, flags(sites, [Column("change")]))) == [0, 0, 1]


def test_other_spellings_are_flagged_whether_or_not_a_catalogue_lists_them():
    sites = with_site(0, admission=SITES[0]["admission"].str[0].str.upper())
    first, *others = flags(sites)
    assert "are not one of emergency, planned" in first["admission"] and others == [{}, {}]
    listed = flags(sites, [Column("admission", ("E", "P", "emergency", "planned"))])
    assert "has 'E' and never 'emergency'" in listed[0]["admission"]


def test_only_rows_that_pass_the_summarys_filter_are_compared():
    tests = (
        Comparison("admitted", ">=", 19_723, date=True),
        Comparison("admission", "is", None, ("planned",)),
    )
    summary, site = structs.replace(summary_of(SITES), filter=tests), SITES[0]
    passing = (site["admitted"] >= "2024-01-01") & (site["admission"] == "planned")
    assert fedxai.compare(summary, site).rows == passing.sum() > 0
    assert "admitted >= 2024-01-01 and admission is planned" in str(summary)


def test_the_command_fails_on_a_flag_until_the_catalogue_converts_the_column(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary_of(SITES).save("table.json")
    SITES[1].assign(**{CRP: SITES[1][CRP] / 100}).to_csv("rows.csv", index=False)
    catalogue = sample_catalogue(1, 3, of_csv=True)
    columns = [structs.replace(c, factor=100.0) if c.name == CRP else c for c in catalogue.columns]
    (tmp_path / "c.yaml").write_bytes(
        catalogue_yaml(structs.replace(catalogue, columns=tuple(columns)))
    )

    def command(more=""):
        return CliRunner().invoke(app, f"data compare table.json rows.csv {more}".split())

    assert command().exit_code == 1 and "convert it with `factor`" in " ".join(
        command().stdout.split()
    )
    assert command("--catalogue c.yaml --out found.csv").exit_code == 0
    assert len(pd.read_csv("found.csv")) > 20
    assert "is the data file itself" in str(command("--out rows.csv").exception)
    (tmp_path / "table.json").write_bytes(encode_model(model_for(STAY)))
    assert "is no summary" in str(command().exception)


def test_a_score_is_the_error_and_calibration_on_the_owners_rows():
    model, site = model_for(STAY), SITES[2]
    found, errors = fedxai.score(model, site), model.predict(site) - site[STAY]
    assert found.measures[0].value == pytest.approx(np.sqrt((errors**2).mean()))
    assert found.measures[0].baseline == pytest.approx(site[STAY].std(ddof=0))
    overall, *bands = found.calibration
    assert overall.predicted - overall.observed.value == pytest.approx(errors.mean())
    assert sum(band.rows for band in bands) == len(site) and len(bands) == 10
    assert 0.85 < found.coverage.value < 0.95 and not found.flags
    assert "RMSE" in str(found) and len(found.csv().splitlines()) == 14


def test_a_yes_or_no_gets_its_log_loss_and_auc():
    model, site = model_for("readmitted"), SITES[0]
    risk, y = model.predict(site), site["readmitted"] == "yes"
    values = [measure.value for measure in fedxai.score(model, site).measures]
    assert values == pytest.approx(
        [log_loss(y, risk), roc_auc_score(y, risk), ((risk > 0.5) == y).mean()]
    )


def test_a_spoilt_model_is_flagged_though_its_reported_error_is_good():
    model = model_for(STAY)
    shift = np.array([1.4 * model.headline.value])  # three times the MSE
    found = fedxai.score(structs.replace(model, predictor=model.predictor.shifted(shift)), SITES[1])
    assert "far above the reported one" in found.flags[0]


def test_table_one_fits_a_phone(page, tmp_path):
    hostile = "<img src=x onerror=alert(1)>"
    sites = [site.rename(columns={CRP: hostile}) for site in SITES]
    summary_of(sites, [Column(hostile), *SCHEMA.columns[2:]], "admission").save(tmp_path / "t.html")
    page.set_content((tmp_path / "t.html").read_text())
    assert lay_out(page, "phone") == [] and f"{hostile}, median" in page.inner_text("table")


def test_a_filtered_model_is_scored_on_such_rows_and_names_the_others(tmp_path):
    site, age = SITES[0][:400], "age (years)"
    tests = Comparison(age, ">=", 60), Comparison("admission", "is not", levels=("planned",))
    model = structs.replace(model_for(STAY), filter=tests)
    wanted = site[(site[age] >= 60) & site.admission.notna() & (site.admission != "planned")]
    found = fedxai.score(model, site)
    assert found.measures == fedxai.score(model_for(STAY), wanted).measures
    assert "60 and admission is not planned" in " ".join(str(found).split())
    with pytest.raises(fedxai.FedxaiError, match="no rows where age"):
        fedxai.score(model, site[site[age] < 60])

    dated = Comparison("discharged", "<", 19_000, date=True)
    structs.replace(model, filter=(tests[0], dated)).save(files := tmp_path / "model.json")
    site[:3].assign(**{age: [70, 59, 60]}).to_csv(tmp_path / "rows.csv", index=False)

    def command(*words):
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)

    notes = command("predict", files, tmp_path / "rows.csv").stderr
    assert f"only where {age} >= 60, which does not hold (row 2)" in notes
    assert "only where discharged < 2022-01-08, which this file does not show" in notes
    for row in (1, 2):
        notes = command("explain", files, tmp_path / "rows.csv", "--row", row).stderr
        assert ("does not hold" in notes) == (row == 2)
    assert f"only where {age} >= 60 and" in command("explain", files).stdout


def test_a_band_without_an_event_still_has_a_margin():
    model = model_for("readmitted")
    site = SITES[0][:100].assign(readmitted=model.schema.target.levels[0])
    overall = fedxai.score(model, site).calibration[0].observed
    assert (overall.value, overall.high) == (0, pytest.approx(0.037, abs=0.001))
