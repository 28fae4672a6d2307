"""No row moves a private answer further than the gate claims, or changes whether there is one."""

import numpy as np
import pytest
from msgspec.structs import replace

from fedxai_core.codec import pack
from fedxai_core.errors import FedxaiError
from fedxai_core.model.features import Features, Frame
from fedxai_core.model.network import Network
from fedxai_core.model.rules import Condition, Partition, Premises, Rule, RuleBase
from fedxai_core.queries.base import CHUNK_ROWS, Block, Factors, RowQuery
from fedxai_core.queries.clusters import Clusters
from fedxai_core.queries.columns import Axis, Histograms, Spread
from fedxai_core.queries.count import Count
from fedxai_core.queries.gradients import CellGradients, Gradients, Iterate
from fedxai_core.queries.registry import QUERIES, decode_query
from fedxai_core.queries.residuals import Errors, ErrorSizes
from fedxai_core.schema import Rows
from fedxai_security.privacy.noise import SENSITIVITY, clipped_total

LEVELS, WIDTH = (0, 0, 0, 3), 6
EXTREMES = [0.0, 5e-324, 1e-300, 1e-12, 1e12, 1e154, 1e300, -1e300, 1.7e308, -1.7e308]


class Draw:
    """Parameters that are ordinary, extreme, or built to magnify rounding, by the seed.

    The first two inputs are equal in ordinary rows, so huge opposite weights on them leave only
    what was rounded.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.extreme, self.magnifying = seed % 3 == 1, seed % 3 == 2

    def numbers(self, *shape):
        values = self.rng.normal(size=shape)
        wild = self.rng.random(shape) < 0.15 * self.extreme
        return np.where(wild, self.rng.choice(EXTREMES, shape), values)

    def number(self):
        return self.numbers().item()

    def positive(self):
        return float(10 ** self.rng.uniform(-40, 40)) if self.extreme else self.rng.uniform(0.5, 3)

    def weights(self, count, width, first=0):
        weights = self.numbers(count, width)
        if self.magnifying:
            weights[:, first] *= 1e16
            weights[:, first + 1] = -weights[:, first]
        return weights

    def frame(self):
        if not self.extreme:
            return Frame.of(LEVELS, np.zeros(WIDTH + 1), np.ones(WIDTH + 1))
        fence = (-np.abs(self.numbers(5)) - 2, np.abs(self.numbers(5)) + 2)[
            : self.rng.choice([0, 2])
        ]
        return Frame.of(LEVELS, self.numbers(WIDTH + 1), np.abs(self.numbers(WIDTH + 1)), *fence)

    def premises(self):
        partitions = [Partition(-self.positive(), self.positive(), sets) for sets in (3, 5, 5)]
        antecedents = (
            (Condition(0, (0,)), Condition(3, (0, 3))),
            (Condition(0, (1, 2)), Condition(2, (4,))),
            (Condition(1, (2,)),),
        )
        return Premises(LEVELS, (*partitions, None), antecedents)

    def iterate(self):
        consequents, whitening = self.weights(3, WIDTH + 1, 1), self.weights(5, WIDTH + 1, 1).T
        return Iterate(
            self.frame(), self.premises(), consequents, whitening, self.positive(), self.positive()
        )

    def predictor(self):
        features, premises = self.frame().features, self.premises()
        kind = self.rng.choice(["strongest", "average", "network"]).item()
        if kind == "network":
            weights = np.r_[self.weights(4, WIDTH).ravel(), self.numbers(9)]
            return Network(features, np.zeros(WIDTH + 1), np.ones(WIDTH + 1), (4,), weights)
        lines = zip(premises.antecedents, self.weights(3, WIDTH), strict=True)
        rules = tuple(Rule(antecedent, self.number(), slopes, 1) for antecedent, slopes in lines)
        return RuleBase(features, premises.partitions, rules, kind)

    def axis(self, column):
        return Axis(column, self.number(), (unit := self.positive()), unit * 50, 9, self.positive())

    def rows(self, count):
        x = np.c_[self.rng.normal(size=(count, 3)), self.rng.integers(0, 4, count)]
        x[:, 1] = x[:, 0]
        return Rows(x, self.rng.normal(size=count), self.rng.random(count) < 0.3)

    def hostile_rows(self):
        """Each as its inputs and then its target. The first lies on a centre of `Clusters`."""
        values = [*EXTREMES, np.nan, np.inf, -np.inf, 1.0, -3.0, 30.0]
        yield np.array([0, 0, 0, 3, 0.0])
        yield np.full(5, np.nan)
        yield np.array([40, -40, 40, 0, -40.0])
        yield from self.rng.choice(values, (3, 5))


EXAMPLES = {
    Count: lambda draw: Count(),
    Histograms: lambda draw: Histograms(tuple(map(draw.axis, [0, 0, 3, 4]))),
    Spread: lambda draw: Spread((0, 2, 2, 4), draw.numbers(4), draw.numbers(4)),
    Clusters: lambda draw: Clusters(
        draw.frame(),
        np.r_[np.zeros((1, WIDTH + 1)), draw.weights(4, WIDTH + 1)],
        1 + 1e-14 if draw.magnifying else draw.rng.uniform(1.01, 3),
    ),
    Gradients: lambda draw: Gradients(draw.iterate(), draw.rng.choice([0, 0.7]).item()),
    CellGradients: lambda draw: CellGradients(draw.iterate()),
    ErrorSizes: lambda draw: ErrorSizes(draw.predictor(), draw.number(), draw.positive()),
    Errors: lambda draw: Errors(
        draw.predictor(),
        draw.number(),
        np.linspace(0.1, 3, 9),
        (draw.positive(), draw.positive()),
        bool(draw.rng.integers(2)),
    ),
}
ROW_QUERIES = [kind for kind in QUERIES if issubclass(kind, RowQuery)]


def largest_move(query, draw, count):
    rows = draw.rows(count)
    before = clipped_total(query, rows)
    moves = []
    for row in draw.hostile_rows():
        place = draw.rng.choice([0, count, draw.rng.integers(count + 1)])
        more = Rows(
            np.insert(rows.x, place, row[:-1], axis=0),
            np.insert(rows.y, place, row[-1]),
            np.insert(rows.holdout, place, draw.rng.integers(2)),
        )
        moves.append(sum(int(step) ** 2 for step in clipped_total(query, more) - before))
    return max(moves)


@pytest.mark.parametrize("kind", ROW_QUERIES, ids=lambda kind: kind.__name__)
def test_no_row_moves_the_answer_further_than_the_sensitivity(kind):
    assert kind in EXAMPLES, "every RowQuery needs a hostile example here"
    moves = []
    for seed in range(24):
        draw = Draw(seed)
        query = decode_query(pack(EXAMPLES[kind](draw)))
        moves.append(largest_move(query, draw, [0, 37, CHUNK_ROWS, CHUNK_ROWS + 510][seed % 4]))
    assert (SENSITIVITY / 2) ** 2 < max(moves) <= SENSITIVITY**2


def test_this_check_catches_a_query_whose_rows_depend_on_each_other():
    class Centred(RowQuery, frozen=True):
        def blocks(self):
            return (Block((1, 1, 1)),)

        def factors(self, rows):
            return [Factors(rows.x[:, :1] - rows.x[:, 0].mean())]

    assert largest_move(Centred(), Draw(0), 500) > SENSITIVITY**2


@pytest.mark.parametrize("width", [2, 30, 200, 5000])
def test_rounding_cannot_lift_a_clipped_row_over_the_sensitivity(width):
    class Wide(RowQuery, frozen=True):
        def blocks(self):
            return (Block((1, width, 1)),)

        def factors(self, rows):
            return [Factors(rows.x[:, :width])]

    for row in 100 * np.random.default_rng(0).choice([-1.0, 1.0, 1.01], (20, 1, width)):
        total = clipped_total(Wide(), Rows(row, np.zeros(1)))
        assert sum(int(step) ** 2 for step in total) <= SENSITIVITY**2


def test_a_query_sees_one_size_and_layout_of_chunk_whatever_the_rows():
    seen = set()

    class Curious(Count, frozen=True):
        def factors(self, rows):
            seen.add((rows.x.shape, rows.x.strides, len(rows.y), len(rows.holdout)))
            return super().factors(rows)

    for count in (0, 1, CHUNK_ROWS, CHUNK_ROWS + 7):
        rows = Draw(0).rows(count)
        for x in (rows.x, np.asfortranarray(rows.x)):
            clipped_total(Curious(), Rows(x, rows.y, rows.holdout))
    assert len(seen) == 1


@pytest.mark.parametrize("count", [0, 5])
def test_a_query_that_does_not_fit_the_schema_is_refused_whatever_the_rows(count):
    draw = Draw(0)
    narrow = Frame(Features((0,), np.zeros(1)), np.ones(1), 0, 1)
    for query in Histograms((draw.axis(5),)), Clusters(narrow, np.zeros((2, 2)), 2):
        with pytest.raises(FedxaiError):
            clipped_total(query, draw.rows(count))


def test_sizes_that_would_take_unbounded_memory_are_refused():
    draw = Draw(0)
    partitions = (Partition(0, 1, 5),) * 200
    subsets = [tuple(s for s in range(5) if mask >> s & 1) for mask in range(1, 32)]
    many = tuple(tuple(Condition(i, sets) for i in range(200)) for sets in subsets)
    for build in (
        lambda: replace(draw.axis(0), side=10**6),
        lambda: Histograms((draw.axis(0),) * 202),
        lambda: Spread((0,) * 202, np.zeros(202), np.ones(202)),
        lambda: Clusters(draw.frame(), np.zeros((129, WIDTH + 1)), 2),
        lambda: replace(draw.iterate(), whitening=np.zeros((WIDTH + 1, 10**4))),
        lambda: Premises((0,) * 200, partitions, many),
    ):
        with pytest.raises(FedxaiError, match="limit|too many"):
            build()
