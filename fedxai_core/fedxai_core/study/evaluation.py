"""What `job evaluate` releases."""

import math
from typing import ClassVar, Literal

from fedxai_core.codec import Value
from fedxai_core.errors import require
from fedxai_core.explain.blocks import Grid, Section
from fedxai_core.formats import figure
from fedxai_core.model.file import Estimate
from fedxai_core.study.document import Record, Release, cells_of, estimate_text


class Loss(Value, frozen=True):
    """A mean loss, or a difference of two. The interval of `holdout` is the noise's, around the
    value for these very rows. That of `fresh` also counts their sampling."""

    holdout: Estimate
    fresh: Estimate


class Scores(Value, frozen=True):
    """One group: its holdout `rows`, each model's loss, and the first's less the second's. A group
    with too few rows to tell has none."""

    name: str
    rows: Estimate
    losses: tuple[Loss, ...] = ()
    difference: Loss | None = None


class Evaluation(Release, frozen=True, kw_only=True):
    """`models` are the names of their jobs. The first of `groups` holds all rows. Under noise, a
    holdout row counts up to `caps`: one for each model's loss, and then one for the difference."""

    task: ClassVar[str] = "evaluate"

    format: Literal["fedxai-evaluation"] = "fedxai-evaluation"
    version: Literal[1] = 1
    models: tuple[str, ...]
    measure: Literal["MSE", "log loss", "deviance"]
    groups: tuple[Scores, ...]
    caps: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require(self.groups and self.groups[0].losses, "it has no score")
        fits = all(len(group.losses) in (0, len(self.models)) for group in self.groups)
        require(fits, "its scores do not fit its models")

    @property
    def better(self) -> str | None:
        """The model that is better on fresh rows, at 95%. None if that cannot be told."""
        return self._better(self.groups[0])

    def _better(self, group: Scores) -> str | None:
        fresh = group.difference and group.difference.fresh
        return None if not fresh or fresh.low <= 0 <= fresh.high else self.models[fresh.low > 0]

    def _named(self, group: Scores) -> list[tuple[str, Loss | None]]:
        losses = zip(self.models, group.losses or [None] * len(self.models), strict=True)
        return [*losses, *[("difference", group.difference)] * (len(self.models) - 1)]

    def records(self) -> list[Record]:
        found: list[Record] = []
        for group in self.groups:
            lines: list[tuple[str, str, Estimate | None, Estimate | None]]
            lines = [("", "rows", group.rows, None)] + [
                (name, self.measure, loss.holdout if loss else None, loss.fresh if loss else None)
                for name, loss in self._named(group)
            ]
            for model, statistic, holdout, fresh in lines:
                labels = {"group": group.name, "model": model, "statistic": statistic}
                ends = {f"fresh_{end}": getattr(fresh, end, None) for end in ("low", "high")}
                found.append({**labels, **cells_of(holdout), **ends})
        return found

    def sections(self) -> list[Section]:
        overall, paired = self.groups[0], len(self.models) == 2
        groups = self.groups[: -1 if self.by and not self.groups[-1].losses else None]
        rows = [["", "rows", *(name for name, _ in self._named(overall)), *["better"] * paired]]
        for group in groups:
            losses = (
                estimate_text(loss.holdout if loss else None) for _, loss in self._named(group)
            )
            verdict = self._better(group) or ("cannot tell" if group.losses else "-")
            rows.append([group.name, estimate_text(group.rows), *losses, *[verdict] * paired])
        fresh = [
            f"{name}: {self.measure} {estimate_text(loss.fresh)}{self._root(loss.fresh)}"
            for name, loss in zip(self.models, overall.losses, strict=True)
        ]
        if overall.difference:
            verdict = f"{self.better} is better" if self.better else "neither is plainly better"
            difference = estimate_text(overall.difference.fresh)
            fresh.append(f"{' less '.join(self.models)}: {difference}, so {verdict}")
        notes = [
            "Less is better. The table's 95% margins are those of the noise. Those for fresh rows "
            "also count the sampling of the holdout, and they decide which model is better."
        ]
        if self.caps:
            caps = zip(self.caps, self._named(overall), strict=False)
            listed = ", ".join(f"{figure(cap, 3)} ({name})" for cap, (name, _) in caps)
            notes.append(
                f"A holdout row counts towards the {self.measure} up to {listed}. What rows have "
                "beyond that is estimated from the training rows. The noise hides a holdout row "
                "that is far worse than those, so the margins leave it out. `fedxai data score` "
                "clips nothing."
            )
        title = f"{self.measure} of {self.schema.target.name} on the holdout"
        return [
            Section(title, [Grid(rows, "<" + ">" * (len(rows[0]) - 1))]),
            Section("On fresh rows", fresh),
            self._about(notes),
        ]

    def _root(self, mse: Estimate) -> str:
        root, low, high = (figure(math.sqrt(max(v, 0)), 3) for v in (mse.value, mse.low, mse.high))
        return f", RMSE {root} ({low} to {high})" if self.measure == "MSE" else ""
