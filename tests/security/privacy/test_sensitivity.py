"""No person moves a private answer further than is claimed, or changes whether there is one."""

import numpy as np
import pytest

from fedxai_core.errors import FedxaiError
from fedxai_core.filters import Comparison
from fedxai_core.model.designs import LocalLinear
from fedxai_core.model.features import Features, Frame
from fedxai_core.model.losses import Loss
from fedxai_core.model.partitions import Partition
from fedxai_core.model.premises import Condition, Premises
from fedxai_core.queries.base import CHUNK_ROWS, Block, Factors, RowQuery
from fedxai_core.queries.count import Count
from fedxai_core.queries.derivatives import Iterate
from fedxai_core.queries.splits import CellGradients, Cells
from fedxai_core.schema import Rows
from fedxai_core.spec import JobSpec
from fedxai_security.audit.rehearsal import in_slots
from fedxai_security.audit.testbed import slots_of
from fedxai_security.privacy.job_rows import private_rows
from fedxai_security.privacy.noise import LARGEST_SENSITIVITY, clipped_total, decode_noised, radii
from tests.security.privacy.asked import (
    ROW_QUERIES,
    SCHEMAS,
    asked,
    hostile_rows,
    ordinary_rows,
    rescaled,
    variants,
)

MOST = 5
every_kind = pytest.mark.parametrize("kind", ROW_QUERIES, ids=lambda kind: kind.__name__)


def joined(*parts, persons=None):
    arrays = zip(*((p.x, p.y, p.holdout, p.exposure) for p in parts), strict=True)
    return Rows(*(None if a[0] is None else np.concatenate(a) for a in arrays), persons)


def squared_norm(integers):
    return sum(int(step) ** 2 for step in integers[integers != 0])


def moves(query, schema, sensitivity, rng):
    """How far each of several persons moves the answer, over the sensitivity. They have fewer or
    more rows than are used, which a filter, the holdout and the query's groups divide."""
    count = rng.choice([0, 37, CHUNK_ROWS - 3])
    others, persons = ordinary_rows(schema, count, rng), rng.integers(0, 900, count) * 2
    comparisons = (Comparison("ward", "is not", levels=("z",)),)[: rng.integers(2)]
    spec = JobSpec(schema, holdout=0.3, filter=comparisons)

    def total(rows, persons):
        slots = slots_of(
            schema, joined(rows, persons=persons.astype(np.uint64)), CHUNK_ROWS + 28, MOST
        )
        return clipped_total(query, private_rows(slots, spec, bytes(32)), sensitivity)

    before = total(others, persons)
    for make, size in (hostile_rows, 1), (hostile_rows, 12), (ordinary_rows, 1), (ordinary_rows, 4):
        own = make(schema, size, rng)
        own = own[np.zeros(size, int)] if rng.integers(2) else own
        after = total(joined(others, own), np.r_[persons, [2 * rng.integers(900) + 1] * size])
        assert squared_norm(after - before) <= sensitivity**2
        yield squared_norm(after - before) ** 0.5 / sensitivity


@every_kind
def test_no_person_moves_the_answer_further_than_the_sensitivity(kind):
    rng, found = np.random.default_rng(0), []
    for schema, query in variants(kind, max(2, 9 // len(asked(kind)))):
        found += moves(query, schema, int(rng.choice([2**21 + 1, LARGEST_SENSITIVITY])), rng)
    assert 0.3 < max(found) <= 1


@every_kind
def test_a_rows_factors_do_not_depend_on_its_place_or_its_neighbours_in_any_bit(kind):
    """A hostile query could magnify the last digit, and BLAS rounds a row by its place."""
    rng = np.random.default_rng(0)
    for schema, query in variants(kind, 1):
        first = joined(ordinary_rows(schema, CHUNK_ROWS - 72, rng), hostile_rows(schema, 72, rng))
        kept, order = rng.permutation(CHUNK_ROWS)[:2000], rng.permutation(CHUNK_ROWS)
        second = joined(first[kept], hostile_rows(schema, CHUNK_ROWS - 2000, rng))[order]
        with np.errstate(all="ignore"):
            both = zip(query.factors(first), query.factors(second), strict=True)
        for one, other in (sides for pair in both for sides in zip(*pair, strict=True)):
            if one is not None:
                np.testing.assert_array_equal(one[kept], other[np.argsort(order)[:2000]])


def test_this_check_catches_a_query_whose_rows_depend_on_each_other():
    class Centred(RowQuery, frozen=True):
        def blocks(self):
            return (Block((1, 1, 1)),)

        def factors(self, rows):
            return [Factors(rows.y[:, None] - rows.y.max())]

    rng = np.random.default_rng(0)
    with pytest.raises(AssertionError):
        for _ in range(5):
            list(moves(Centred(), SCHEMAS["number"], 2**25, rng))


class Outer(RowQuery, frozen=True):
    left: int
    right: int

    def blocks(self):
        return (Block((1, self.left or 1, self.right or 1)),)

    def factors(self, rows):
        return [
            Factors(*(rows.x[:, :width] if width else None for width in (self.left, self.right)))
        ]


@pytest.mark.parametrize("shape", [(0, 0), (2, 0), (0, 3), (5000, 0), (2, 2), (30, 1), (200, 200)])
@pytest.mark.parametrize("rows", [1, 3, 20])
def test_rounding_cannot_lift_a_clipped_person_over_the_sensitivity(shape, rows):
    rng = np.random.default_rng(0)
    x = 100 * rng.choice([-1.0, 1.0, 1.01], (1, max(1, *shape))).repeat(rows, axis=0)
    table = in_slots(Rows(x, np.zeros(rows), persons=np.ones(rows, np.uint64)))
    for sensitivity in (2, 1000, 2**20 + 7, LARGEST_SENSITIVITY)[:: 3 if x.size > 999 else 1]:
        moved = squared_norm(clipped_total(Outer(*shape), table, sensitivity))
        assert (sensitivity > 2**29) * (0.99 * sensitivity) ** 2 <= moved <= sensitivity**2


@pytest.mark.parametrize("shape", [(0, 0), (2, 0), (2, 2)])
def test_a_sum_is_per_person_and_unbiased_by_their_number_of_rows(shape):
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 21, 500)
    x, persons = rng.uniform(0.2, 0.6, (500, 2)), np.arange(500, dtype=np.uint64)
    single = Rows(x, np.zeros(500), persons=persons)
    query, totals = Outer(*shape), []
    for rows in single, single[np.repeat(np.arange(500), sizes)]:
        total = clipped_total(query, in_slots(rows), 2**24)
        totals.append(decode_noised(total, query.blocks(), 2**24, 1).values[0])
    np.testing.assert_allclose(*totals, rtol=2e-3)


class Gram(RowQuery, frozen=True):
    symmetric: bool = True

    def blocks(self):
        return (Block((2, 4, 4), symmetric=self.symmetric),)

    def factors(self, rows):
        return [Factors(rows.x, rows.x, rows.y.astype(int))]


@pytest.mark.parametrize("row", [(9, 0, 0, 0), (9, -9, 9, 9), (9, 5, 0, 1)])
def test_one_triangle_uses_the_whole_sensitivity_and_no_more(row):
    table = in_slots(Rows(np.array([row], float), np.ones(1)))
    assert 0.99 * 2**60 < squared_norm(clipped_total(Gram(), table, 2**30)) <= 2**60


def test_one_triangle_gives_the_same_matrix_with_the_same_noise():
    rng = np.random.default_rng(0)
    rows = Rows(rng.uniform(-0.5, 0.5, (300, 4)), rng.integers(0, 2, 300).astype(float))
    spreads = []
    for query in Gram(), Gram(symmetric=False):
        total = clipped_total(query, in_slots(rows), 2**26)
        noised = total + rng.normal(0, 2**26, (3000, len(total))).astype(int)
        sums = [decode_noised(words, query.blocks(), 2**26, 1) for words in (total, *noised)]
        exact, *matrices = (each.values[0] for each in sums)
        np.testing.assert_allclose(exact, query.total(rows)[0], atol=0.02)
        spreads.append(np.std(matrices + np.swapaxes(matrices, 2, 3), axis=0))
    np.testing.assert_allclose(*spreads, rtol=0.08)


def test_a_sensitivity_too_small_to_round_to_is_refused():
    with pytest.raises(FedxaiError, match="too small"):
        radii(Count().blocks() * 10, 3)


@every_kind
def test_a_query_that_does_not_fit_the_schema_fails_or_not_whatever_the_rows(kind):
    schema, query = asked(kind)[0]
    outcomes = set()
    for count in (0, 5):
        rows = ordinary_rows(schema, count, np.random.default_rng(0))
        try:
            clipped_total(query, in_slots(Rows(rows.x[:, :1], rows.y, rows.holdout)), 2**25)
            outcomes.add("answered")
        except Exception as error:
            outcomes.add(repr(error))
    assert len(outcomes) == 1


def outcomes_of(query, schema):
    rng, found = np.random.default_rng(0), set()
    for rows in (make(schema, 60, rng) for make in (ordinary_rows, hostile_rows)):
        for table in in_slots(rows), in_slots(rows).nobody():
            try:
                clipped_total(query, table, LARGEST_SENSITIVITY)
                found.add("answered")
            except Exception as error:
                found.add(repr(error))
    return found


@every_kind
def test_no_row_decides_whether_a_hostile_query_fails(kind):
    for schema, query in (*rescaled(kind), *variants(kind, 20, answerable=False)):
        assert len(outcomes_of(query, schema)) == 1, query


def test_peaks_that_the_processor_cannot_tell_apart_fail_on_no_row():
    frame = Frame(Features((0, 0, 0, 3), np.zeros(6)), np.ones(6), 0.0, 1.0)
    close = Partition(0.0, 1.0, 3, (5e-324,), missing=True)
    rules = ((Condition(0, (0,)),),)  # a row's best set is looked up in each condition
    design = LocalLinear(frame, Premises(frame.features, (close, close, close, None), rules))
    iterate = Iterate(design, Loss(), np.zeros((1, 1, 7)), np.ones(1), 1.0, np.eye(7))
    assert outcomes_of(CellGradients(Cells(iterate, (0,)), 1.0), SCHEMAS["number"]) == {"answered"}
