"""What a finished model was measured for."""

from typing import Literal

from fedxai_core.codec import Array, Value
from fedxai_core.errors import require

MeasureName = Literal["rmse", "log_loss", "auc", "accuracy", "deviance"]

_LABELS = {"rmse": "RMSE", "log_loss": "log loss", "auc": "AUC"}


class Measure(Value, frozen=True):
    """A figure for fresh rows, and the same for the `baseline` that ignores the inputs.

    `margin` is the half-width of its 95% interval, from both the sampling of rows and the noise.
    """

    name: MeasureName
    value: float
    margin: float
    baseline: float

    @property
    def label(self) -> str:
        """The name as it stands in a sentence."""
        return _LABELS.get(self.name, self.name)


class Quality(Value, frozen=True):
    """How well the model predicts. `rows` is the size of the holdout.

    The `measures` are, with the headline first: for a number rmse; for binary log_loss, auc and
    accuracy; for classes log_loss and accuracy; for an amount the mean Poisson deviance.

    `calibration`, for a binary outcome, has a line per band of risk: the mean predicted risk, the
    observed rate, that rate's margin, and the rows.

    With noise, no row counts as more than `cap`, in the headline's units. Without, `left_out` wild
    rows do not count.
    """

    rows: float
    measures: tuple[Measure, ...]
    calibration: Array | None = None
    cap: float | None = None
    left_out: int = 0

    def __post_init__(self) -> None:
        require(self.measures, "the quality lists no measure")
        if self.calibration is not None:
            require(self.calibration.shape[1:] == (4,), "the calibration needs four columns")

    @property
    def headline(self) -> Measure:
        return self.measures[0]
