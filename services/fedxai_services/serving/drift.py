"""How the rows being predicted compare with those that the model was trained on.

The figures move only in whole batches, so that the difference between two scrapes shows no one
row. For the same reason the histogram has no sum, in which one extreme prediction would show.
"""

import threading
from collections.abc import Iterator, Sequence

import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from fedxai_core.codec import Floats
from fedxai_core.explain.concerns import outside
from fedxai_core.explain.effects import made_up_rows
from fedxai_core.formats import rounded_to
from fedxai_core.model.file import Model

BATCH_ROWS = 100
_BUCKETS = 12
_RISKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def _edges(model: Model) -> Floats:
    """Round numbers across the predictions that the model usually makes."""
    if model.predictor.loss.categorical:
        return np.array(_RISKS)
    made_up = model.predictor.predict(made_up_rows(model, 1000))
    quantiles = np.quantile(made_up, np.linspace(0.01, 0.99, _BUCKETS))
    return np.unique([rounded_to(q, np.ptp(quantiles) / 50) for q in quantiles])


class Drift:
    """Counts of the rows of one model. `observe` may be called from any thread."""

    def __init__(self, model: Model) -> None:
        self._model, self._edges = model, _edges(model)
        self._classes = model.schema.target.levels if model.schema.kind == "classes" else ()
        self._bins = len(self._classes) or len(self._edges) + 1
        # Each holds the rows, then the blanks and the strays of each input, then the bins.
        self._shown = np.zeros(1 + 2 * len(model.schema.inputs) + self._bins, np.int64)
        self._waiting = np.zeros_like(self._shown)
        self._lock = threading.Lock()

    def observe(self, x: Floats, means: Floats) -> None:
        """`means` are the predictions for the rows `x`, of shape (rows, outputs)."""
        bins = means.argmax(axis=1) if self._classes else np.searchsorted(self._edges, means[:, 0])
        inputs = np.isnan(x).sum(axis=0), outside(self._model, x).sum(axis=0)
        counts = np.concatenate([[len(x)], *inputs, np.bincount(bins, minlength=self._bins)])
        with self._lock:
            self._waiting += counts
            if self._waiting[0] >= BATCH_ROWS:
                self._shown = self._shown + self._waiting
                self._waiting[:] = 0

    def families(self) -> Iterator[Metric]:
        names = [column.name for column in self._model.schema.inputs]
        ends = np.cumsum([1, len(names), len(names)])
        (rows,), blanks, strays, bins = (part.tolist() for part in np.split(self._shown, ends))
        yield CounterMetricFamily("fedxai_serve_rows", "Rows predicted, in whole batches.", rows)
        yield _counters("input_blank", "Rows that lack the input.", "input", names, blanks)
        text = "Rows with a number beyond the model's range, or a level that it does not list."
        yield _counters("input_out_of_range", text, "input", names, strays)
        yield self._training_blanks()
        if self._classes:
            text = "Rows by their likeliest class."
            yield _counters("predicted_class", text, "class", self._classes, bins)
        else:
            labels = [*map(repr, self._edges.tolist()), "+Inf"]
            buckets = list(zip(labels, np.cumsum(bins).tolist(), strict=True))
            yield HistogramMetricFamily("fedxai_serve_predictions", "Predictions.", buckets)

    def _training_blanks(self) -> Metric:
        name = "fedxai_serve_input_training_blank_ratio"
        family = GaugeMetricFamily(name, "Training rows that lacked the input.", labels=["input"])
        features = self._model.predictor.features
        extras = zip(features.extras, features.mean[features.first[-1] :], strict=True)
        shares = {extra.input: share for extra, share in extras if extra.kind == "missing"}
        for index, span in enumerate(features.ranges):
            share = span.blank if span else shares.get(index, 0.0)
            family.add_metric([self._model.schema.inputs[index].name], share)
        return family


def _counters(name: str, text: str, label: str, keys: Sequence[str], counts: list[int]) -> Metric:
    family = CounterMetricFamily(f"fedxai_serve_{name}", text, labels=[label])
    for key, count in zip(keys, counts, strict=True):
        family.add_metric([key], count)
    return family
