import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedxai_core import limits
from fedxai_core.errors import FedxaiError
from fedxai_core.queries.base import Block, Query, SgdQuery
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.views import View

VIEW = View(terms=b"", round=1, query=b"", cohort=b"")


class Wide(Query, frozen=True):
    bound: float

    def blocks(self):
        return (Block((1, 1, 3), self.bound),)


class Narrow(SgdQuery, frozen=True):
    bound: float

    def blocks(self):
        return (Block((1, 1, 3), self.bound),)


def summed(layout, answers):
    return layout.decode(np.sum(answers, axis=0, dtype=layout.dtype)).values[0].ravel()


@pytest.mark.parametrize("bound", [1e-12, 1.0, 8.0, 1e6, 1e12])
@pytest.mark.parametrize("narrow", [False, True])
def test_the_most_clients_with_the_most_rows_and_the_largest_values_do_not_overflow(bound, narrow):
    layout = Layout(Narrow(1, bound) if narrow else Wide(bound), VIEW, limits.CLIENTS)
    edge = bound * (1 if narrow else limits.ROWS)
    total = summed(layout, [layout.encode([np.array([edge, -edge, 0])])] * limits.CLIENTS)
    expected = np.array([edge, -edge, 0]) * limits.CLIENTS
    assert total == pytest.approx(expected, rel=0, abs=limits.CLIENTS * layout.steps[0] / 2)


@given(st.lists(st.lists(st.floats(-8, 8), min_size=3, max_size=3), min_size=3, max_size=20))
def test_a_narrow_sum_is_within_half_a_step_per_client(values):
    layout = Layout(Narrow(1, 8.0), VIEW, len(values))
    total = summed(layout, [layout.encode([np.array(own)]) for own in values])
    assert layout.steps[0] <= 8.001 * len(values) / 2**30
    assert np.abs(total - np.sum(values, axis=0)).max() <= len(values) * layout.steps[0] / 2


@pytest.mark.parametrize("value", [8.001, -1e6, np.nan, np.inf])
def test_a_value_out_of_range_is_never_clipped(value):
    with pytest.raises(OverflowError):
        Layout(Narrow(1, 8.0), VIEW, 3).encode([np.array([0, value, 0])])


def test_a_fault_is_counted_and_hides_the_sum_of_the_others():
    layout = Layout(Wide(1.0), VIEW, 3)
    good = layout.encode([np.ones(3)])
    assert layout.encode_fault()[:3].all()
    with pytest.raises(FedxaiError, match="1 of 3 clients had a value out of range"):
        summed(layout, [good, good, layout.encode_fault()])
