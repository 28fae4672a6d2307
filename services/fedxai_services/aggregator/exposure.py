"""What the released sums and the latest model give away, told from those alone."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import astuple
from prometheus_client import Metric

from fedxai_core.codec import unpack
from fedxai_core.formats import safe
from fedxai_core.model.file import Model
from fedxai_core.model.rules import RuleBase
from fedxai_core.schema import Schema, fold
from fedxai_security.audit.ceilings import auc_ceiling, tpr_ceiling
from fedxai_security.audit.log import Released
from fedxai_security.audit.verify.controls import measure, objection, standardised
from fedxai_security.secure_sum.views import View
from fedxai_services.observability.metrics import gauge, gauges

CHANGES = ("data", "roster")

_LABEL_LENGTH = 100
_UNMEASURED: tuple[float | None, ...] = (None,) * 4


@dataclass
class _Seen:
    """The digests of the sums that one cohort has given, by query and range."""

    cohort: tuple[str, ...]
    totals: dict[tuple[bytes, int], bytes] = field(default_factory=dict)


class Repeats:
    """Counts exact jobs whose sums can be subtracted from an earlier job's on the same columns.

    Jobs begin with the same queries, and go on alike for as long as the sums agree. So the first
    sum that shows other rows is the answer to a query that was asked before.
    """

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self._tables: dict[tuple[str, ...], _Seen] = {}
        self._job, self._counted = "", False
        self._columns: tuple[str, ...] = ()

    def add(self, record: Released, schema: Schema) -> None:
        if record.job != self._job:
            self._job, self._counted = record.job, False
            self._columns = tuple(fold(column.name) for column in schema.columns)
        view = unpack(record.view, View, "the log")
        seen, key = self._tables.get(self._columns), (view.query, view.rows)
        same_cohort = seen and seen.cohort == record.cohort
        if seen and same_cohort and seen.totals.setdefault(key, record.total) == record.total:
            return
        if seen and not self._counted:
            self._counted = True
            self.counts["data" if same_cohort else "roster"] += 1
        self._tables[self._columns] = _Seen(record.cohort, {key: record.total})


class Controls:
    """The noise on the control values of the newest private job, as `audit verify` judges it."""

    def __init__(self) -> None:
        self._job, self._values = "", np.empty(0)

    def add(self, record: Released) -> None:
        if record.controls:
            earlier = self._values if record.job == self._job else ()
            self._job, self._values = record.job, np.append(earlier, standardised(record))

    def families(self) -> Iterator[Metric]:
        found = measure(self._values)
        yield gauge(
            "fedxai_privacy_noise_ratio",
            "The deviation of the newest private job's noise, over the one that was charged for.",
            found.ratio if found else None,
        )
        yield gauge(
            "fedxai_privacy_noise_refuted",
            "1 if that noise is further from the claim than chance explains.",
            float(bool(objection(self._values))) if found else None,
        )


def model_families(model: Model | None, finished: float | None) -> Iterator[Metric]:
    """Every gauge of the latest model, with no sample where it has no such figure."""
    privacy, quality, leakage = (
        (model.privacy, model.quality, model.leakage) if model else (None, None, None)
    )
    yield gauges(
        "fedxai_model_info",
        "The latest model's method and target.",
        ("method", "target"),
        {(model.method, safe(model.schema.target.name[:_LABEL_LENGTH])): 1} if model else {},
    )
    yield gauge("fedxai_model_timestamp_seconds", "When the latest model was finished.", finished)
    measured: dict[tuple[str, ...], float] = {
        (figure.name, predictor): value
        for figure in (quality.measures if quality else ())
        for predictor, value in (("model", figure.value), ("mean", figure.baseline))
    }
    yield gauges(
        "fedxai_model_holdout_measure",
        "Each of the outcome's measures on the holdout, of the latest model and of the mean.",
        ("measure", "predictor"),
        measured,
    )
    yield gauges(
        "fedxai_model_holdout_margin",
        "Half the width of the 95% interval of each of the latest model's measures.",
        ("measure",),
        {(figure.name,): figure.margin for figure in (quality.measures if quality else ())},
    )
    yield gauges(
        "fedxai_model_holdout_rmse",
        "Root mean squared error on the holdout, of the latest model and of predicting the mean.",
        ("predictor",),
        {key[1:]: value for key, value in measured.items() if key[0] == "rmse"},
    )
    yield gauges(
        "fedxai_privacy_model_epsilon",
        "The latest model's epsilon; +Inf after an exact job.",
        ("unit",),
        {(privacy.unit,): privacy.epsilon or math.inf} if privacy else {},
    )
    auc = tpr = _UNMEASURED
    if model and leakage:
        auc = *astuple(leakage.auc), auc_ceiling(model)
        if leakage.tpr:
            tpr = *astuple(leakage.tpr), tpr_ceiling(model)
    yield from _attack("auc", "AUC", *auc)
    yield from _attack("tpr", "true positive rate at 1% false positives", *tpr)
    rules = model.predictor.rules if model and isinstance(model.predictor, RuleBase) else ()
    yield gauge(
        "fedxai_leakage_fewest_rule_rows",
        "The fewest effective rows behind a rule of the latest model.",
        min((rule.rows for rule in rules), default=None),
    )
    yield gauge(
        "fedxai_leakage_smallest_cohort_clients",
        "The fewest clients in a sum behind the latest model.",
        privacy.smallest_cohort if privacy else None,
    )


def _attack(figure: str, what: str, *values: float | None) -> Iterator[Metric]:
    value, low, high, ceiling = values
    name = f"fedxai_leakage_membership_{figure}"
    text = f"A check of overfitting: the {what} with which errors tell the latest model's rows"
    yield gauge(name, f"{text}.", value)
    yield gauge(f"{name}_low", f"{text}; its 95% interval's lower end.", low)
    yield gauge(f"{name}_high", f"{text}; the upper end.", high)
    yield gauge(
        f"{name}_ceiling", f"The most {what} that the guarantee leaves to any attack.", ceiling
    )
