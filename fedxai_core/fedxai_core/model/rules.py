"""First-order Takagi-Sugeno-Kang rule bases, in the data's own units.

Rule r gives a row with features f the score

    intercept_r + (shared + coefficients_r) . f

and the loss turns the score into a bounded prediction. `shared` is one formula for all rules, and
most of a rule's own coefficients are 0 (Takagi and Sugeno 1985, doi:10.1109/TSMC.1985.6313399).
"""

from functools import cached_property
from typing import Literal, Self

import numpy as np
from msgspec.structs import replace

from fedxai_core.codec import Array, Bools, Floats, Ints, Value
from fedxai_core.errors import require
from fedxai_core.model.features import Features
from fedxai_core.model.losses import Loss
from fedxai_core.model.partitions import SET_NAMES as SET_NAMES
from fedxai_core.model.partitions import Partition as Partition
from fedxai_core.model.premises import Antecedent as Antecedent
from fedxai_core.model.premises import Condition as Condition
from fedxai_core.model.premises import Premises as Premises
from fedxai_core.model.premises import normalised as normalised

Inference = Literal["strongest", "average"]
# One number, or one for each class.
PerOutput = float | tuple[float, ...]

# Rows per pass of `RuleBase.infer`, so that the firing strengths stay in the cache.
_CHUNK_ROWS = 4096


def per_output(values: Floats) -> PerOutput:
    return values.item() if values.size == 1 else tuple(values.tolist())


class Rule(Value, frozen=True):
    """IF all of `antecedent` THEN `intercept` + the shared formula + `coefficients` . features.

    For classes, `coefficients` has a line per class. `rows` is the number of training rows behind
    the rule, and `mean` is their mean outcome (a risk, a rate, or each class's share), where it
    was released. `weight` breaks ties.
    """

    antecedent: Antecedent
    intercept: PerOutput
    coefficients: Array
    rows: float
    weight: float = 1.0
    mean: PerOutput | None = None

    def __post_init__(self) -> None:
        parts = [self.coefficients.ravel(), self.intercept, self.rows, self.weight, self.mean or 0]
        require(np.isfinite(np.hstack(parts)).all(), "a rule holds NaN or infinity")


class RuleBase(Value, frozen=True, tag_field="kind", tag="rules", dict=True):
    """`partitions` has one entry per input, None for a category. `shared` holds the coefficients
    of the formula that all rules share, laid out like a rule's own.

    The strongest rule alone gives the score, or with "average" all do, by firing strength.
    """

    features: Features
    partitions: tuple[Partition | None, ...]
    rules: tuple[Rule, ...]
    inference: Inference = "strongest"
    shared: Array | None = None
    loss: Loss = Loss()

    def __post_init__(self) -> None:
        self.premises  # noqa: B018 - building them checks them
        outputs = () if self.loss.outputs == 1 else (self.loss.outputs,)
        shapes = {rule.coefficients.shape for rule in self.rules}
        shapes |= set() if self.shared is None else {self.shared.shape}
        require(
            shapes == {(*outputs, self.features.width)}, "a rule needs one coefficient per feature"
        )
        shapes = {np.shape(rule.intercept) for rule in self.rules}
        shapes |= {np.shape(rule.mean) for rule in self.rules if rule.mean is not None}
        require(shapes == {outputs}, "a rule needs one intercept and one mean per output")

    @property
    def levels(self) -> tuple[int, ...]:
        return self.features.levels

    @cached_property
    def premises(self) -> Premises:
        antecedents = tuple(rule.antecedent for rule in self.rules)
        return Premises(self.features, self.partitions, antecedents)

    @cached_property
    def consequents(self) -> tuple[Floats, Floats]:
        """The intercepts, of shape (outputs, rules), and the shared and own coefficients added
        up, of shape (outputs, rules, features)."""
        intercepts = np.array([np.atleast_1d(rule.intercept) for rule in self.rules], float)
        slopes = np.array([np.atleast_2d(rule.coefficients) for rule in self.rules], float)
        slopes += 0 if self.shared is None else self.shared
        return intercepts.T, np.ascontiguousarray(slopes.swapaxes(0, 1))

    def firing(self, x: Floats) -> Floats:
        """Each rule's firing strength on each row, of shape (rows, rules)."""
        return self.premises.firing(x).T

    def uncovered(self, x: Floats) -> Bools:
        """Which rows fire no rule, and so get the nearest one."""
        uncovered = np.zeros(len(x), bool)
        if not self.premises.exhaustive:
            for start in range(0, len(x), _CHUNK_ROWS):
                chunk = slice(start, start + _CHUNK_ROWS)
                uncovered[chunk] = self.premises.firing(x[chunk]).max(axis=0) == 0
        return uncovered

    def _scored(self, x: Floats) -> tuple[Floats, Ints]:
        weights = np.array([rule.weight for rule in self.rules])
        scores, winners = np.empty((len(x), self.loss.outputs)), np.empty(len(x), np.int64)
        for start in range(0, len(x), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            encoded, firing = self.features.encode(x[chunk]), self.premises.firing(x[chunk])
            winner = winners[chunk] = self.premises.winners(x[chunk], firing, weights)
            for line, intercepts, slopes in zip(scores.T, *self.consequents, strict=True):
                if self.inference == "average":
                    by_rule = np.einsum("rf,nf->rn", slopes, encoded) + intercepts[:, None]
                    line[chunk] = sum(normalised(firing, winner) * by_rule)
                else:
                    linear = np.einsum("nf,nf->n", slopes[winner], encoded)
                    line[chunk] = intercepts[winner] + linear
        return scores, winners

    def scores(self, x: Floats) -> Floats:
        """Before the link and the bounds, of shape (rows, outputs)."""
        return self._scored(x)[0]

    def infer(self, x: Floats) -> tuple[Floats, Ints]:
        """Each row's prediction, and the index of the rule that speaks for it."""
        scores, winners = self._scored(x)
        return self.loss.predict(scores), winners

    def predict(self, x: Floats) -> Floats:
        return self.infer(x)[0]

    def shifted(self, delta: Floats) -> Self:
        """With `delta`, one number per output, added to every score."""
        rules = (replace(rule, intercept=per_output(rule.intercept + delta)) for rule in self.rules)
        return replace(self, rules=tuple(rules))
