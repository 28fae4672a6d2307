import csv
import io

import numpy as np
import pytest

from fedxai_core.codec import to_json
from fedxai_core.errors import FedxaiError
from fedxai_core.schema import Column
from fedxai_core.spec import DEFAULT_DELTA, DEFAULT_EPSILON
from fedxai_core.studies import DESCRIBE_EPSILON
from fedxai_core.study.results import decode_result
from fedxai_security.privacy.accounting import rho_of
from tests.core.study.made import WARD, described, holds

COLUMNS = Column("age"), Column("dose"), Column("pressure"), WARD


def patients(count):
    """Whole numbers, a long tail beside a shared 0, and a narrow column far from 0 with blanks."""
    rng = np.random.default_rng(1)
    ward = rng.random(count) < 0.3
    dose = rng.lognormal(0, 0.8, count) * (rng.random(count) < 0.6)
    pressure = np.where(rng.random(count) < 0.2, np.nan, rng.normal(1013, 6, count))
    return np.c_[rng.normal(50 + 15 * ward, 12).round(), dose, pressure, ward]


def pairs(group, x):
    """Each figure of a group with its true value."""
    yield group.rows, len(x)
    for figures, values in zip(group.columns, x.T, strict=True):
        known = values[~np.isnan(values)]
        yield figures.blanks, 1 - len(known) / len(x)
        if figures.shares:
            yield figures.shares[1], known.mean()
        else:
            quartiles = np.quantile(known, [0.25, 0.5, 0.75], method="inverted_cdf")
            yield from zip(figures.quartiles, quartiles, strict=True)
            yield from ((figures.mean, known.mean()), (figures.deviation, known.std()))


def test_by_default_it_costs_at_most_a_tenth_of_a_default_job():
    assert rho_of(DESCRIBE_EPSILON, DEFAULT_DELTA) <= rho_of(DEFAULT_EPSILON, DEFAULT_DELTA) / 10


def test_intervals_hold_the_truth_and_are_about_as_wide_as_the_errors():
    x, found = patients(9000), []
    for seed in range(25):
        groups = described(COLUMNS, x, "ward", seed=seed).groups
        parts = x, x[x[:, 3] == 0], x[x[:, 3] == 1]
        found.append([pair for one in zip(groups, parts, strict=False) for pair in pairs(*one)])
    held = np.array([[holds(*pair) for pair in run] for run in found])
    assert held.mean() > 0.93 and held.mean(axis=0).min() >= 0.75
    errors = np.array([[abs(e.value - truth) for e, truth in run] for run in found])
    widths = np.array([[e.high - e.low for e, _ in run] for run in found])
    needed = 2 * np.quantile(errors, 0.95, axis=0)
    assert np.median(np.median(widths, axis=0)[needed > 0] / needed[needed > 0]) < 1.5
    pressure = described(COLUMNS, x).groups[0].columns[2].mean
    assert pressure.high - pressure.low < 1


def test_a_far_row_is_hidden_and_the_table_states_the_range_that_its_figures_are_of():
    x = patients(9000)[:, 1:2]
    x[0] = 5000
    held = []
    for seed in range(20):
        summary = described(COLUMNS[1:2], x, seed=seed)
        (figures,), ((low, high),) = summary.groups[0].columns, summary.clips
        assert high < 100 and figures.deviation.high < x.std() / 10
        clipped = x.clip(low, high)
        held += [holds(figures.mean, clipped.mean()), holds(figures.deviation, clipped.std())]
    assert np.mean(held) >= 0.85
    assert f"clipped to these ranges: dose {low:g} to {high:g}." in " ".join(str(summary).split())
    assert [r["clip_high"] for r in summary.records()[:4]] == [None, high, high, None]
    assert not described(COLUMNS[1:2], x, exact=True).clips


def test_a_column_of_mostly_zeros_gets_a_mean_that_holds_or_none():
    rng = np.random.default_rng(0)
    flag, cost = rng.random(1500) < 0.03, (rng.random(1500) < 0.3) * rng.lognormal(7, 1.2, 1500)
    x = np.c_[flag, cost, flag, rng.normal(size=(1500, 4))]
    columns = [
        Column("flag"),
        Column("cost"),
        Column("bounded", bounds=(0, 1)),
        *map(Column, "abcd"),
    ]
    summaries = [described(columns, x, seed=seed) for seed in range(20)]
    for place, values in enumerate(x.T[:3]):
        means = [summary.groups[0].columns[place].mean for summary in summaries]
        assert sum(not holds(mean, values.mean()) for mean in means if mean) <= 3
        assert all(means) == (place == 2)
    assert "'flag' has no mean or deviation" in str(summaries[0])


def test_without_noise_the_figures_are_exact():
    x = patients(2000)
    (group,) = described(COLUMNS, x, exact=True).groups
    for found, truth in pairs(group, x):
        assert found.low - 1e-6 <= truth <= found.high + 1e-6
        assert found.value == pytest.approx(truth, rel=0.02, abs=1e-6)
    assert all(one.low == one.high for one in group.columns[0].quartiles)


def test_without_noise_nothing_is_shown_of_a_few_persons():
    x = np.c_[np.arange(100.0), np.r_[np.ones(3), np.full(97, np.nan)], np.arange(100) < 4]
    x[0, 0] = np.nan
    summary = described([*COLUMNS[:2], WARD], x, exact=True)
    age, dose, ward = summary.groups[0].columns
    assert age.blanks is dose.blanks is dose.mean is ward.shares[1] is None
    assert ward.shares[0].value == 1 and all(one.high - one.low >= 2 for one in age.quartiles)
    assert "Too few rows have a value for 'dose'" in str(summary)
    with pytest.raises(FedxaiError, match="too few rows to describe"):
        described(COLUMNS, patients(9), exact=True)


@pytest.mark.parametrize("exact", [False, True])
def test_a_persons_rows_count_as_one(exact):
    persons = np.r_[np.arange(4000), np.repeat(np.arange(4000, 6000), 5)]
    x = np.random.default_rng(0).normal(10 * (persons >= 4000))[:, None]
    weights = {"persons": persons.astype(np.uint64), "person_rows": np.bincount(persons)[persons]}
    (group,) = described(COLUMNS[:1], x, exact=exact, **weights).groups
    assert group.rows.value == pytest.approx(6000, abs=60)
    assert group.columns[0].mean.value == pytest.approx(10 / 3, abs=0.15)


def test_odd_columns_and_empty_groups_give_dashes_and_no_error():
    x = np.c_[np.full(3000, 7.0), np.full(3000, np.nan), np.arange(3000) % 2 * 1e12, np.zeros(3000)]
    for exact in (False, True):
        summary = described(COLUMNS, x, "" if exact else "ward", exact)
        constant, blank, two, _ = summary.groups[0].columns
        assert holds(constant.quartiles[1], 7)
        assert holds(constant.mean, 7) if exact else constant.mean is None
        assert blank.mean is None and blank.blanks.value > 0.95
        assert two.mean.value == pytest.approx(5e11, rel=0.2)
    west = described(COLUMNS, x, "ward").groups[2]
    assert west.name == "ward: west" and west.columns[0].mean is None


def test_a_summary_reads_back_and_its_names_stay_text():
    names = Column("=cmd|x"), Column("\x1b[2J<script>"), Column("day", date=True), WARD
    summary = described(names, patients(4000), "ward")
    assert decode_result(to_json(summary)) == summary
    lines = list(csv.DictReader(io.StringIO(summary.csv())))
    assert len(lines) == len(summary.records()) and lines[1]["column"] == "'=cmd|x"
    assert float(lines[1]["value"]) == summary.groups[0].columns[0].mean.value
    assert "\x1b" not in str(summary) and "1972-10-" in str(summary)
    assert "<script>" not in summary.html() + summary._repr_html_()
    with pytest.raises(FedxaiError, match="not valid"):
        decode_result(to_json(summary).replace(b'"version": 1', b'"version": 2'))
