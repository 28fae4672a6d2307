"""A generated sample: stays at unlike hospitals. No row describes a real person."""

import io
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedxai_core import limits
from fedxai_core.errors import require
from fedxai_core.schema import Column, Schema, fold
from fedxai_core.tables.catalogue import Catalogue, CatalogueColumn, round_figure
from fedxai_core.tables.cells import Cells
from fedxai_core.tables.table import Table
from fedxai_core.tables.write import write_text

DESCRIPTION = "a generated sample of hospital stays (no real people)"

_ADMISSIONS = ("emergency", "planned")
_COLUMNS = (
    Column("age (years)"),
    Column("CRP (mg/L)"),
    Column("eGFR (mL/min)"),
    Column("BMI (kg/m2)"),
    Column("admission", _ADMISSIONS),
    Column("stay (days)"),
)
_READMITTED = Column("readmitted", ("no", "yes"))
_ADMITTED = Column("admitted", date=True)
_ALL = (_ADMITTED, *_COLUMNS[:-1], _READMITTED, _COLUMNS[-1])
_FIRST_DAY = 18_993  # 2022-01-01


def sample_schema(target: str | None = None) -> Schema:
    """For the stay, or for another `target`. Being readmitted comes later, so it is no input."""
    targets = {fold(column.name): column for column in (*_COLUMNS, _READMITTED)}
    names = ", ".join(repr(column.name) for column in targets.values())
    require(target is None or fold(target) in targets, f"the sample has the columns {names}")
    label = _COLUMNS[-1] if target is None else targets[fold(target)]
    return Schema(label, tuple(column for column in _COLUMNS if column != label))


def sample_table(site: int, sites: int = 5) -> Table:
    """Hospital `site` of `sites`, counted from 0.

    Low numbers are small clinics that plan the stays of younger people. High ones are large
    hospitals with older and sicker emergencies. The relation is the same at all of them.
    """
    limits.check(sites, limits.CLIENTS, "clients")
    require(0 <= site < sites, f"site must be from 0 to {sites - 1}")
    random = np.random.default_rng([site, sites])
    acuity = (site + 0.5) / sites
    rows = round(1500 + 5000 * acuity)

    age = np.clip(random.normal(42 + 26 * acuity, 15, rows), 18, 98)
    emergency = random.random(rows) < 0.15 + 0.6 * acuity
    infected = random.random(rows) < np.where(emergency, 0.6, 0.25)
    crp = np.where(infected, random.normal(120, 35, rows), random.gamma(2, 12, rows)).clip(1)
    egfr = np.clip(random.normal(125 - 0.75 * age, 18), 8, 140)
    bmi = np.clip(random.normal(26 + 2 * acuity, 4.5, rows), 15, 50)

    # Age and weak kidneys matter little until there is an infection, and weight only without one.
    inflamed = 1 / (1 + np.exp((70 - crp) / 8))
    stay = (
        2.0
        + 1.2 * emergency
        + 0.06 * np.maximum(age - 60, 0)
        + (1 - inflamed) * 0.12 * (bmi - 18)
        + inflamed * (0.02 * crp + 0.11 * (age - 30) + 0.05 * (110 - egfr))
    )
    stay = np.maximum(stay + random.normal(0, 0.7, rows), 0.5)
    bmi[random.random(rows) < 0.02 + 0.06 * acuity] = np.nan

    log_odds = -2.6 + 0.6 * emergency + 0.03 * np.maximum(70 - egfr, 0) + 0.18 * stay.clip(0, 12)
    readmitted = random.random(rows) < 1 / (1 + np.exp(-log_odds))

    def words(column: Column, index: NDArray[np.bool_]) -> Cells:
        return Cells(np.full(rows, np.nan), (1 + index).astype(np.uint8), ("", *column.levels))

    days = _FIRST_DAY + random.integers(0, 4 * 365, rows).astype(float)
    cells = [
        replace(Cells.of_numbers(days), kind="date"),
        *map(Cells.of_numbers, (age.round(), crp.round(), egfr.round(), bmi.round(1))),
        words(_COLUMNS[4], ~emergency),
        words(_READMITTED, readmitted),
        Cells.of_numbers(stay.round(1)),
    ]
    names = [column.name for column in _ALL]
    return Table(dict(zip(names, cells, strict=True)), f"hospital {site + 1} of {DESCRIPTION}")


def sample_catalogue(site: int, sites: int = 5, *, of_csv: bool = False) -> Catalogue:
    """For `sample_table`, or else, with room to grow, for `sample_csv`."""
    slots = round_figure(len(sample_table(site, sites)) * (1.25 if of_csv else 1))
    offered = tuple(map(CatalogueColumn.of, _ALL))
    return Catalogue(version=1, each_row_is_a_person=True, slots=slots, columns=offered)


def sample_csv(site: int, sites: int = 5) -> str:
    write_text(sample_table(site, sites), text := io.StringIO())
    return text.getvalue()
