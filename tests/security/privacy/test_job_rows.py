"""Which of a site's slots a job uses, and how it reads them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fedxai_core.errors import FedxaiError
from fedxai_core.filters import Comparison
from fedxai_core.offer import Offer, OfferedColumn, Slots
from fedxai_core.schema import Column, Rows, Schema
from fedxai_core.spec import JobSpec
from fedxai_security.audit.testbed import slots_of
from fedxai_security.policy import Refusal
from fedxai_security.privacy.job_rows import exact_rows, private_rows
from tests.security.harness import PRIVATE, SCHEMA, some_rows

SECRET, NAN, Y = bytes(32), np.nan, Column("y")
COLUMNS = (
    OfferedColumn("Ward", "category", ("east", "west", "?")),
    OfferedColumn("grade", "category", ("1", "2.0")),
    OfferedColumn("age", "number"),
    OfferedColumn("day", "date"),
    OfferedColumn("y", "number"),
)
VALUES = [
    [0, 1, 2, 3, NAN],
    [0, 1, 2, NAN, 1],
    [1, 2, 99, NAN, 3],
    [5, 6, 7, 8, NAN],
    [1, 2, 3, 4, 5],
]
SITE = Slots.of(Offer(columns=COLUMNS, slots=9, unit="row"), np.array(VALUES, float), None)


def used(*inputs, target=Y, filter=(), **schema):
    spec = JobSpec(Schema(target, inputs, **schema), holdout=0, filter=filter)
    table = private_rows(SITE, spec, SECRET)
    return table.rows[table.used]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (Column("ward", ("West", "north", "east"), missing=("?",)), [2, 0, NAN, 3, NAN]),
        (Column("grade"), [1, 2, NAN, NAN, 2]),
        (Column("grade", ("2", "1.0")), [1, 0, 2, NAN, 0]),
        (Column("age", missing=("99", "n/a")), [1, 2, NAN, NAN, 3]),
        (Column("age", ("3", "1")), [1, 2, 2, NAN, 0]),
        (Column("day", date=True), [5, 6, 7, 8, NAN]),
    ],
)
def test_a_jobs_column_is_read_from_the_offered_one(column, expected):
    np.testing.assert_array_equal(used(column).x[:, 0], expected)


@pytest.mark.parametrize(
    ("comparisons", "expected"),
    [
        ([Comparison("age", ">=", 2)], [2, 3, 5]),
        ([Comparison("age", "is not", 2)], [1, 3, 5]),
        ([Comparison("ward", "is", levels=("WEST", "south"))], [2]),
        ([Comparison("ward", "is not", levels=("west",))], [1, 3, 4]),
        ([Comparison("age", "<", 50), Comparison("day", ">", 5)], [2]),
    ],
)
def test_a_filter_passes_no_missing_cell(comparisons, expected):
    assert list(used(Column("age"), filter=tuple(comparisons)).y) == expected


def test_a_target_that_does_not_fit_its_outcome_is_missing():
    assert list(used(Column("y"), target=Column("ward", ("west", "east"))).y) == [1, 0]
    rows = used(Column("grade"), outcome="amount", exposure=Column("age", missing=("2",)))
    assert (list(rows.y), list(rows.exposure)) == ([1, 3, 5], [1, 99, 3])


@pytest.mark.parametrize(
    ("column", "filter", "message"),
    [
        (Column("patient"), (), "'patient' is not on offer"),
        (Column("age"), (Comparison("patient", "is", 7),), "'patient' is not on offer"),
        (Column("ward"), (), "as a category, not a number"),
        (Column("age", ("old", "young")), (), "as a number, not a category"),
        (Column("day"), (), "on offer as a date"),
        (Column("age"), (Comparison("ward", "<", 1),), "filter does not fit"),
        (Column("age", missing=tuple(map(str, range(101)))), (), "over the limit"),
    ],
)
def test_a_job_may_name_only_what_is_on_offer(make_group, column, filter, message):
    group = make_group([SITE] * 3)
    with pytest.raises(Refusal, match=message):
        group.members[0].gate.check(
            group.offer(JobSpec(Schema(Column("y"), (column,)), filter=filter))
        )


def test_an_exact_job_cannot_have_a_filter():
    with pytest.raises(FedxaiError, match="a filter needs noise"):
        JobSpec(SCHEMA, exact=True, filter=(Comparison("a", "<", 0),))


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=40), st.integers(1, 4))
def test_a_person_has_their_first_usable_rows_and_a_count_of_those(lines, most):
    persons = np.array([person for person, _ in lines], np.uint64)
    y = np.array([place if usable else NAN for place, (_, usable) in enumerate(lines)], float)
    slots = slots_of(SCHEMA, Rows(np.ones((len(y), 2)), y, persons=persons), 50, most)
    table, everything = (read(slots, PRIVATE, SECRET) for read in (private_rows, exact_rows))
    assert np.isnan(table.rows.x[~table.used]).all() and not table.rows.y[~table.used].any()
    for rows, cap in (table.rows[table.used], most), (everything.training, 99):
        for person in range(6):
            own = y[(persons == person) & ~np.isnan(y)][:cap]
            assert list(rows.y[rows.persons == person]) == list(own)
            assert set(rows.person_rows[rows.persons == person]) <= {len(own)}


def held_out(rows, secret=SECRET, schema=SCHEMA):
    spec, slots = replace(PRIVATE, schema=schema, holdout=0.1), slots_of(SCHEMA, rows)
    exact, table = exact_rows(slots, spec, secret), private_rows(slots, spec, secret)
    everything = exact.everything
    assert sorted(everything.y) == sorted(rows.y)
    assert list(exact.training.y) == list(everything.y[~everything.holdout])
    assert list(exact.training.y) == list(table.rows.y[table.training])
    return set(everything.y[everything.holdout])


def test_a_rows_side_depends_on_that_row_and_the_secret_alone():
    rows = some_rows(40_000)
    held = held_out(rows)
    assert len(held) == pytest.approx(4000, abs=250)
    assert held_out(rows[::-1][1:]) == held - {rows.y[-1]}
    assert held_out(rows, schema=Schema(Column("y"), (Column("b"),))) == held
    assert len(held & held_out(rows, secret=b"1" * 32)) < 600


def test_a_persons_rows_fall_on_one_side():
    rows, persons = some_rows(3000), np.arange(3000, dtype=np.uint64) % 300
    held = np.isin(rows.y, list(held_out(Rows(rows.x, rows.y, persons=persons))))
    assert 0 < held.sum() == np.isin(persons, persons[held]).sum()
