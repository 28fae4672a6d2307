import re
import subprocess
import sys

import pytest

from fedxai_core.explain import html
from fedxai_core.explain.rules import rule_lines
from fedxai_core.model.file import load_model
from fedxai_core.tables.sample import sample_csv
from fedxai_services.report.page import job_page
from tests.browser import LAYOUTS, lay_out
from tests.core.explain.models import HOSTILE, made_up
from tests.services.report.verdicts import verdict_of


def report(model):
    verdict = verdict_of(model, ("a-very-long-name-of-a-hospital-" * 2, "south", "east"))
    return job_page(verdict, verdict.jobs[0], model)


def shows_the_listing(page, model):
    """Whether the page has each word and number of the terminal's text, which gives predictions."""

    def words(text):
        return set(re.findall(r"-?\d+(?:\.\d+)?|\w+", text))

    printed = re.sub(r"^  \d\. ", "", "\n".join(rule_lines(model)), flags=re.M)
    return words(printed) <= words(page.inner_text("body"))


@pytest.mark.parametrize(
    ("method", "outcome", "charts"),
    [
        ("merge", "number", 5),
        ("tsk", "binary", 5),
        ("additive", "classes", 10),
        ("fedavg", "amount", 5),
    ],
)
def test_nothing_is_cut_off_and_names_stay_text(page, method, outcome, charts):
    model = made_up(method, outcome, hostile=True)[0]
    page.set_content(report(model))
    assert {layout: lay_out(page, layout) for layout in LAYOUTS} == {name: [] for name in LAYOUTS}
    text = page.inner_text("body")
    assert all(name in text for name in HOSTILE) and not re.search(r"\b(nan|inf|None)\b", text)
    assert page.locator("#effects figure img").count() == charts
    assert ("A worked example" in text) == (method != "fedavg") and shows_the_listing(page, model)
    assert ("Calibration" in text) == (outcome == "binary") and "budget from 6 to 100" in text
    breaks = "all => [...new Set(all.map(e => getComputedStyle(e).breakInside))]"
    assert page.locator("figure").evaluate_all(breaks) == ["avoid"]


def test_a_simulation_leaves_a_report_that_answers_on_its_first_screen(page, tmp_path):
    (tmp_path / "rows.csv").write_text(sample_csv(2))
    command = [sys.executable, "-m", "fedxai_services", "simulate", "rows.csv", "--clients", "3"]
    subprocess.run([*command, "--out", "out"], cwd=tmp_path, capture_output=True, check=True)
    page.set_content((tmp_path / "out/report.html").read_text())
    for layout, (_, height) in LAYOUTS.items():
        assert lay_out(page, layout) == []
        assert page.locator("header").bounding_box()["height"] <= height
    first = page.inner_text("header")
    assert all(words in first for words in ("ε = 3 per", "budget is left", "eakage", "is verified"))
    assert shows_the_listing(page, load_model(tmp_path / "out/model.json"))


def test_without_matplotlib_the_report_lacks_only_its_charts(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    text = report(made_up("additive", "binary")[0])
    assert "<img" not in text and "A worked example" in text and not html.can_draw()


def test_a_notebook_shows_a_models_rules_and_pictures(page):
    model = made_up("tsk", "binary", hostile=True)[0]
    page.set_content(f"<h1>Notebook</h1>{model._repr_html_()}")
    assert shows_the_listing(page, model) and page.locator("img").count() == 6
    assert page.locator("h1").evaluate("e => getComputedStyle(e).fontSize") == "32px"
    assert len(repr(model)) < 100
