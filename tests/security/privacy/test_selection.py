"""Derived columns, filters and subgroups at the gate."""

import msgspec
import numpy as np
import pytest

from fedxai_core.choices.formula_text import with_derived
from fedxai_core.codec import pack
from fedxai_core.filters import Comparison
from fedxai_core.queries.study import Bins, LossSums, Scored, Subgroups, Tabulate
from fedxai_core.schema import Column, Schema
from fedxai_core.spec import JobSpec
from fedxai_core.studies import NO_TARGET, Study
from fedxai_security.audit.testbed import slots_of
from fedxai_security.policy import Refusal
from fedxai_security.privacy.job_rows import private_rows
from tests.core.study.made import model_of
from tests.security.harness import EXACT, SCHEMA, Group, some_rows
from tests.security.privacy.asked import SCHEMAS, hostile_rows, ordinary_rows
from tests.security.privacy.test_job_rows import COLUMNS, NAN, SECRET, used
from tests.security.privacy.test_same_work import traced

BY = Subgroups(0, 2)


def test_derived_columns_are_worked_out_from_the_offered_ones():
    offered = [column.column for column in COLUMNS]
    formulas = "r = y / age", "d = weekday(day)", "g = group(Ward, {known: [east, west]})"
    rows = used(*with_derived(offered, formulas)[-3:], target=NO_TARGET)
    expected = [[1, 1, 3 / 99, NAN, 5 / 3], [1, 2, 3, 4, NAN], [0, 0, 1, 2, NAN]]
    np.testing.assert_allclose(rows.x.T, expected)


def test_a_derived_column_cannot_reach_what_is_not_on_offer(group):
    hidden = with_derived([Column("id")], ["x = log(id)"])[-1]
    with pytest.raises(Refusal, match="'id' is not on offer"):
        group.open(JobSpec(Schema(SCHEMA.target, (hidden,))))


def test_deriving_is_the_same_work_whatever_the_rows():
    a, b, _, ward = SCHEMAS["number"].inputs
    site = Schema(Column("y"), (a, b, Column("dose", date=True), ward))
    formulas = (
        "p = log(a / b) - a",
        "q = month(dose)",
        "r = days(dose, dose)",
        "s = group(ward, {w: [x, z]})",
    )
    spec = JobSpec(Schema(site.target, tuple(with_derived(site.inputs, formulas)[-4:])))
    rng, traces = np.random.default_rng(0), []
    for rows in (
        ordinary_rows(site, 9, rng),
        ordinary_rows(site, 0, rng),
        hostile_rows(site, 90, rng),
    ):
        slots = slots_of(site, rows, 100)
        private_rows(slots, spec, SECRET)
        traces.append(traced(lambda slots=slots: private_rows(slots, spec, SECRET)))
    assert traces[0] == traces[1] == traces[2]


@pytest.mark.parametrize(
    "change", [{"filter": [Comparison("a", "<", 1.0)]}, {"study": Study(by="ward")}], ids=str
)
def test_the_gate_refuses_exact_terms_with_a_filter_or_subgroups(tmp_path, change):
    schema = Schema(SCHEMA.target, (Column("a"), Column("ward", ("x", "y"))))
    group = Group(tmp_path, [some_rows(0)] * 3, schema=schema)
    terms = msgspec.msgpack.decode(group.offer(JobSpec(schema, exact=True, holdout=0)))
    gate = group.members[0].gate
    gate.check(pack(terms))
    terms["spec"] |= change
    with pytest.raises(Refusal, match="noise"):
        gate.open(pack(terms))
    group.close()


@pytest.mark.parametrize(
    "query",
    [
        lambda by: Tabulate(True, (Bins(1, by, np.zeros((by.count, 1))),)),
        lambda by: LossSums(True, (Scored(model_of("a").predictor, (0,)),), by, *np.ones((2, 1))),
    ],
)
def test_the_gate_refuses_subgroups_in_an_exact_job(group, query):
    group.open(EXACT)
    assert group.sum(query(Subgroups())).values[0].sum() == pytest.approx(600)
    with pytest.raises(Refusal, match="noise"):
        group.sum(query(BY))
