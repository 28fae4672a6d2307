"""A private job runs the same lines on arrays of the same shapes, whatever the rows."""

import gc
import sys

import numpy as np
import pytest

from fedxai_core.filters import Comparison
from fedxai_core.parallel import SPAN_ROWS
from fedxai_core.queries.base import CHUNK_ROWS, Block, Factors, RowQuery, add_products
from fedxai_core.schema import Rows
from fedxai_core.spec import JobSpec
from fedxai_security.audit.rehearsal import in_slots
from fedxai_security.audit.testbed import slots_of
from fedxai_security.privacy.job_rows import private_rows
from fedxai_security.privacy.noise import clipped_total
from tests.security.privacy.asked import ROW_QUERIES, SCHEMAS, hostile_rows, ordinary_rows, variants


def shapes(values):
    return [value.shape for value in values if isinstance(value, np.ndarray)]


def traced(work):
    """Each line of fedxai that runs, with the shapes of the arrays that are then at hand, and the
    shapes that it passes to numpy's functions."""
    steps = []

    def trace(frame, event, result):
        if not frame.f_globals.get("__name__", "").startswith(("fedxai_", __name__)):
            if frame.f_back.f_trace:
                steps.append((frame.f_code.co_name, shapes(frame.f_locals.values())))
            return None
        arrays = shapes([*frame.f_locals.values(), result])
        steps.append((frame.f_code.co_filename, frame.f_lineno, arrays))
        return trace

    before = sys.gettrace()
    gc.disable()  # its callbacks would be traced too
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
        gc.enable()
    return steps


def tables(schema, by_person):
    """Empty, of one row, either side of a chunk's edge, hostile, and all in one group."""
    rng = np.random.default_rng(0)
    parts = [ordinary_rows(schema, count, rng) for count in (0, 1, CHUNK_ROWS, CHUNK_ROWS + 1)]
    for rows in *parts, hostile_rows(schema, 50, rng), parts[1][np.zeros(3000, int)]:
        persons = rng.integers(0, 500, len(rows)).astype(np.uint64) if by_person else None
        yield slots_of(
            schema, Rows(rows.x, rows.y, None, rows.exposure, persons), CHUNK_ROWS + 28, 5
        )


def differences(query, schema, by_person=False):
    spec = JobSpec(schema, filter=(Comparison("a", "<", 1.5),))

    def work(slots):
        return lambda: clipped_total(query, private_rows(slots, spec, bytes(32)), 2**30)

    first, *others = map(work, tables(schema, by_person))
    first()  # so that caches and imports are warm
    expected = traced(first)
    assert len(expected) > 100
    pairs = (pair for other in others for pair in zip(expected, traced(other), strict=False))
    return [pair for pair in pairs if pair[0] != pair[1]][:1]


@pytest.mark.parametrize("kind", ROW_QUERIES, ids=lambda kind: kind.__name__)
def test_every_query_does_the_same_work_on_any_table(kind):
    for number, (schema, query) in enumerate(variants(kind, 1)):
        assert not differences(query, schema, by_person=number % 2 == 0)


@pytest.mark.parametrize("way", ["branch", "mask"])
def test_this_check_catches_work_that_follows_the_rows(way):
    class Leaky(RowQuery, frozen=True):
        def blocks(self):
            return (Block((1, 1, 1)),)

        def factors(self, rows):
            if way == "mask":
                np.sort(rows.y[rows.y > 0])
            elif rows.y.any():
                np.sort(rows.y)
            return [Factors()]

    assert differences(Leaky(), SCHEMAS["number"])


@pytest.mark.parametrize("shape", [(1, 9, 9), (30, 9, 9), (128, 6, 6), (5, 30, 1), (7, 2, 2)])
@pytest.mark.parametrize("count", [1, 100, CHUNK_ROWS])
def test_groups_add_up_with_the_same_work_whichever_are_occupied(shape, count):
    rng, traces = np.random.default_rng(0), []
    left, right = (rng.normal(size=(count, width)) for width in shape[1:])
    groups = (
        rng.integers(-2, shape[0] + 2, count),
        np.zeros(count, int),
        np.arange(count) % shape[0],
    )
    for group in groups:
        total, factors = np.zeros(shape), Factors(left, right, group)
        traces.append(traced(lambda t=total, f=factors: add_products(t, f, count)))
        expected = [left[group == g].T @ right[group == g] for g in range(shape[0])]
        np.testing.assert_allclose(total, expected, atol=1e-9)
    assert traces[0] == traces[1] == traces[2]


def test_every_thread_of_a_long_pass_flushes_subnormals_and_every_slot_is_summed_once():
    seen = []

    class Watching(RowQuery, frozen=True):
        def blocks(self):
            return (Block((1, 1, 1)),)

        def factors(self, rows):
            seen.append((len(rows), sys.float_info.min / 2))
            return [Factors()]

    count = 2 * SPAN_ROWS + 5
    table = in_slots(Rows(np.zeros((count, 1)), np.zeros(count)))
    assert clipped_total(Watching(), table, 2**10 + 1).tolist() == [count * 2**10]
    assert set(seen) == {(table.chunk, 0)}
