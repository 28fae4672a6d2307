"""What `simulate` settles in place of the owners, and what that costs."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedxai_core.codec import to_json
from fedxai_core.errors import FedxaiError
from fedxai_core.spec import JobSpec
from fedxai_core.tables import ReadOptions
from fedxai_core.tables.drafting.kinds import Candidates
from fedxai_core.tables.load import load_file
from fedxai_core.tables.memory import table_of
from fedxai_core.tables.sample import sample_schema
from fedxai_security.privacy.accounting import cost_of, rho_of
from fedxai_security.privacy.job_rows import private_rows
from fedxai_services.config import load_catalogue
from fedxai_services.simulation.setup import prepare
from fedxai_services.simulation.threshold import (
    HOLDER,
    NEIGHBOUR,
    PERSON,
    NoisyThreshold,
    level_counts,
    shared_counts,
)

ROWS = 2000


def table(**columns):
    random = np.random.default_rng(0)
    usual = {"x": random.normal(50, 5, ROWS).round(1), "y": random.normal(size=ROWS)}
    return table_of(
        {name: np.resize(np.array(v, object), ROWS) for name, v in columns.items()} | usual
    )


def rare(common, *cells):
    return [*cells, *np.resize(common, ROWS - len(cells)).tolist()]


def sites_of(folder, members):
    files = [member["data"] for member in members.values()]
    return [load_file(folder / f["file"], load_catalogue(folder / f["catalogue"])) for f in files]


def test_what_few_persons_hold_stays_out_of_a_private_schema(tmp_path):
    rows = table(
        patient=rare(range(1, ROWS), *[0] * 300),
        ward=rare(["east", "west"], *["Jane's room"] * 300, *["isolation"] * 12),
        dose=rare([*range(10, 40), -200], *[9999] * 300, "#SECRET!"),
    )
    spec, _ = prepare([rows], tmp_path, {}, person_column="patient")
    assert spec.schema.inputs[0].levels == ("east", "west")
    assert not any(cell in to_json(spec) for cell in (b"Jane", b"isolation", b"9999", b"SECRET"))
    exact = prepare([rows], tmp_path, {"exact": True}, person_column="patient")[0]
    assert "isolation" in exact.schema.inputs[0].levels and not exact.schema_share


def test_a_common_missing_code_is_listed_and_the_job_pays(tmp_path):
    spec, _ = prepare([table(dose=[*range(10, 40), *[-200] * 6], ward=["a", "b"])], tmp_path, {})
    assert "-200" in spec.schema.inputs[0].missing and spec.schema_share == 0.04
    assert cost_of(spec).rho == pytest.approx(0.96 * rho_of(spec.epsilon, spec.delta))
    assert prepare([table(ward=["a", "b"])], tmp_path, {"schema": None})[0].schema_share
    stated = prepare([table(dose=[1, -200], ward=["a"])], tmp_path, {"schema": spec.schema})[0]
    assert not stated.schema_share


def test_no_and_yes_cost_nothing_however_rare(tmp_path):
    spec, _ = prepare([table(smoker=rare(["No"], *["Yes"] * 15))], tmp_path, {})
    assert spec.schema.inputs[0].levels == ("no", "yes") and spec.schema_share == 0.02


@given(st.lists(st.tuples(*[st.integers(0, 2)] + [st.integers(-1, 3)] * 3), min_size=1))
def test_a_person_moves_the_counts_by_at_most_the_stated_sensitivity(rows):
    def counts(rows):
        persons, *held = rows.T
        candidates = [Candidates(list("abcd"), column) for column in held]
        groups = [persons[column == code] for column in held[1:] for code in range(4)]
        codes = [shared_counts(groups, weight) for weight in (HOLDER, NEIGHBOUR)]
        return np.concatenate([level_counts(candidates[0], persons), *codes])

    rows = np.array(rows)
    moved = counts(rows) - counts(rows[rows[:, 0] != rows[0, 0]])
    assert np.linalg.norm(moved) <= PERSON * math.sqrt(2)


def test_the_noise_and_the_threshold_are_those_that_the_share_pays_for():
    drawn = []
    spec = JobSpec(sample_schema())
    threshold = NoisyThreshold(spec, lambda counts, scale: drawn.append(scale) or counts)
    held = np.repeat([0, 1], [70, 90])
    assert threshold([Candidates(["few", "many"], held)], [], np.arange(160)) == [["many"]]
    deviation = drawn[0] / PERSON
    assert 2 / (2 * deviation**2) == pytest.approx(threshold.share * rho_of(3, 1e-6))
    assert 100 * math.exp(-(((threshold.persons - 1) / deviation) ** 2) / 2) <= spec.delta / 10


def test_a_person_column_is_enough_and_a_persons_rows_stay_at_one_site(tmp_path):
    spec, members = prepare([table(who=range(150))], tmp_path, {}, person_column="who")
    sites = [site.slots for site in sites_of(tmp_path, members)]
    assert sum(len(set(site.persons[site.filled])) for site in sites) == 150
    assert sum(private_rows(site, spec, bytes(32)).used.sum() for site in sites) == ROWS
    assert "who" not in [column.name for column in sites[0].offer.columns]


def test_a_filter_and_a_derived_target_reach_the_sites(tmp_path):
    rows = table(
        came=["2024-01-01", "2024-02-01"],
        left=["2024-03-01", "2024-03-05", "2024-03-09"],
        ward=["a", "b", "c", "d"],
    )
    options = {"target": "stay", "derive": "stay = days(came, left)", "inputs": "x"}
    options["filter"] = "ward is a, b and came < 2024-01-15"
    spec, members = prepare([rows], tmp_path, options)
    jobs = [private_rows(site.slots, spec, bytes(32)) for site in sites_of(tmp_path, members)]
    stays = np.concatenate([job.rows.y[job.used] for job in jobs])
    assert len(stays) == ROWS / 4 and set(stays) == {60, 64, 68}


def test_a_file_that_would_add_nothing_is_refused(tmp_path):
    words = table_of({"x": [1, 2, 3], "y": ["yes", "no", "yes"]})
    with pytest.raises(FedxaiError, match="has no row with a usable 'y'"):
        prepare([table(), words], tmp_path, {})


def test_one_person_cannot_take_a_missing_code_off_the_list(tmp_path):
    rows = table(
        patient=rare(range(1, ROWS), *[0] * 8),
        dose=rare([*range(10, 40), *[999] * 6], *[400] * 8),
        price=[19, 49, 99],
    )
    dose, price, _ = prepare([rows], tmp_path, {}, person_column="patient")[0].schema.inputs
    assert "999" in dose.missing and "99" not in price.missing


def test_a_private_run_draws_each_persons_client_afresh(tmp_path):
    def first_site(options):
        members = prepare([table()], tmp_path, options)[1]
        return np.nansum(sites_of(tmp_path, members)[0].slots.values)

    assert first_site({}) != first_site({})
    assert first_site({"exact": True}) == first_site({"exact": True})


def file_of(folder, header, usual, *odd):
    """300 rows in which {n} runs from 1 to 9, below the `odd` lines."""
    lines = [usual.format(n=n % 9 + 1, m=100 + n) for n in range(300)]
    (folder / "rows.csv").write_text("\n".join([header, *odd, *lines]), "utf-8")
    return [folder / "rows.csv"]


@pytest.mark.parametrize(
    ("header", "usual", "odd", "setting"),
    [
        ("x;y", "{n}.{m};{n}", "0,5;1", {"decimal": ","}),
        ("x;y", "{n},{m};{n}", "0.5;0.5", {"decimal": "."}),
        ("seen,x,y", "0{n}/03/2024,{n},{m}", "13/03/2024,1,1", {"dates": "day-first"}),
        ("x,y,", "{n},{m},", "Jane,Doe,HIV", {"header": 1}),
    ],
)
def test_one_line_cannot_settle_how_a_private_run_reads_the_others(
    tmp_path, header, usual, odd, setting
):
    files = file_of(tmp_path, header, usual, odd)
    with pytest.raises(FedxaiError, match=f"set {next(iter(setting))} to .*does not guess"):
        prepare(files, tmp_path, {})
    assert prepare(files, tmp_path, {}, read=ReadOptions(**setting))[0].schema.target.name == "y"


@pytest.mark.parametrize(
    ("header", "usual", "odd"),
    [
        ("seen,x,y", "1{n}/03/2024,{n},{m}", "03/13/2024,1,1"),
        (",x,y", "{m},{n},{m}", "Jane,Doe,HIV"),
    ],
)
def test_one_line_is_outvoted(tmp_path, header, usual, odd):
    with_it = prepare(file_of(tmp_path, header, usual, odd), tmp_path, {})[0].schema
    assert with_it == prepare(file_of(tmp_path, header, usual), tmp_path, {})[0].schema


def test_a_private_flag_has_the_bounds_0_and_1_however_rare(tmp_path):
    spec, _ = prepare([table(transplant=rare([0], *[1] * 15))], tmp_path, {})
    assert spec.schema.inputs[0].bounds == (0, 1)
