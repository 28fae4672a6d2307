"""What is drawn of a model and of its explanations."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fedxai_core.codec import Floats
from fedxai_core.explain.attribution import Attribution, Explanation
from fedxai_core.explain.charts import (
    AMBER,
    BLUE,
    GREY,
    HEIGHT,
    Chart,
    height_for,
    number_ticks,
    wrapped,
)
from fedxai_core.explain.effects import Effect, effects, global_importance
from fedxai_core.explain.narration import importance_texts, value_texts
from fedxai_core.explain.wording import language, level_names, precision, value_text
from fedxai_core.formats import figure, fixed
from fedxai_core.model.additive import Additive, Axis, Term
from fedxai_core.model.file import Model
from fedxai_core.model.rules import RuleBase

_BARS = 12


def _outcome_axis(axes: Axes, side: str, model: Model, limits: tuple[float, float]) -> None:
    axis, words = getattr(axes, f"{side}axis"), language(model)
    axes.set(**{f"{side}lim": limits})
    number_ticks(axis)
    if isinstance(model.predictor, Additive):
        name = f"adds to {words.scores[0] if len(words.scores) == 1 else 'the scores'}"
    elif model.predictor.loss.categorical:
        name = words.prediction if model.schema.kind == "binary" else "probability"
        axis.set_major_formatter(lambda share, _: f"{figure(100 * share)}%" if share >= 0 else "")
    else:
        name = words.prediction
    axis.set_label_text(wrapped(name, 30, 2))


def _draw_effect(model: Model, effect: Effect, limits: tuple[float, float], axes: Axes) -> None:
    column, (low, high) = model.schema.inputs[effect.input], limits
    outputs = effect.heights.shape[1]
    if column.levels:
        places = np.arange(len(effect.values))
        marks = axes.plot(effect.heights, places, "o", markersize=5)
        axes.set_yticks(places, list(map(wrapped, level_names(column)[:-1])))
        axes.set_ylim(len(places) - 0.5, -0.5)
        axes.grid(axis="y", alpha=0.3)
        _outcome_axis(axes, "x", model, limits)
    else:
        marks = axes.plot(effect.values, effect.heights)
        axes.set_xscale("log" if effect.log else "linear")
        number_ticks(axes.xaxis, column, effect.log)
        sets = isinstance(model.predictor, RuleBase) and model.predictor.partitions[effect.input]
        if sets:
            degrees = np.abs(sets.position(effect.values)[:, None] - np.arange(sets.sets))
            strip: dict[str, Any] = {
                "transform": axes.get_xaxis_transform(),
                "color": GREY,
                "linewidth": 0.6,
            }
            axes.plot(effect.values, 0.1 * (1 - degrees).clip(0), linestyle="-", **strip)
            low -= (high - low) / 8
        _outcome_axis(axes, "y", model, (low, high))
    if outputs > 1:
        names = [wrapped(level, 10, 1) for level in model.schema.target.levels]
        below: dict[str, Any] = {
            "loc": "upper center",
            "bbox_to_anchor": (0.45, -0.3),
            "columnspacing": 0.8,
        }
        axes.legend(marks, names, fontsize=6.5, ncols=3, **below)


def _set_labels(model: Model, axis: Axis) -> list[str]:
    return [wrapped(value_text(model.schema.inputs[axis.input], v), 14, 1) for v in axis.points]


def _draw_pair(model: Model, term: Term, output: int, axes: Axes) -> None:
    values = term.values[..., output]
    reach = float(np.abs(values).max()) or 1
    cells = axes.pcolormesh(values, cmap="RdBu_r", vmin=-reach, vmax=reach)
    for side, axis in zip((axes.yaxis, axes.xaxis), term.axes, strict=True):
        side.set_ticks(np.arange(axis.sets) + 0.5, _set_labels(model, axis), fontsize=6.5)
        side.set_label_text(wrapped(model.schema.inputs[axis.input].name, 30, 2))
    axes.tick_params(axis="x", rotation=90)
    name = wrapped(f"adds to {language(model).scores[output]}", 30, 2)
    axes.figure.colorbar(cells, label=name, ticks=MaxNLocator(4))


def effect_charts(model: Model) -> list[Chart]:
    """Each input's effect, all on one scale, and then an additive model's pairs."""
    found, charts = effects(model), []
    heights = np.concatenate([effect.heights for effect in found] or [np.zeros(1)])
    room = np.ptp(heights) / 15
    limits = float(heights.min() - room), float(heights.max() + room)
    outputs = model.predictor.loss.outputs
    legend = (0.4 + 0.06 * outputs) * (outputs > 1)
    for effect in found:
        column = model.schema.inputs[effect.input]
        height = height_for(list(map(wrapped, level_names(column)))) if column.levels else HEIGHT
        draw = partial(_draw_effect, model, effect, limits)
        charts.append(Chart(column.name, draw, height + legend))
    for term in model.predictor.pairs if isinstance(model.predictor, Additive) else ():
        title = " and ".join(model.schema.inputs[index].name for index in term.inputs)
        height = max(2.8, 1 + 0.12 * term.axes[0].sets)
        for output, score in enumerate(language(model).scores):
            named = f"{title}: {score}" if outputs > 1 else title
            charts.append(Chart(named, partial(_draw_pair, model, term, output), height))
    return charts


def _bar_axis(axes: Axes, labels: Sequence[str], name: str) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.set_xlabel(wrapped(name, 40, 2))
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)
    number_ticks(axes.xaxis)


def _importance_chart(model: Model) -> Chart:
    importance = global_importance(model)
    names, texts = list(importance)[:_BARS], importance_texts(model, importance)
    labels = list(map(wrapped, names))

    def draw(axes: Axes) -> None:
        bars = axes.barh(range(len(names)), [importance[name] for name in names], color=BLUE)
        axes.bar_label(bars, [texts[name] for name in names], padding=3)
        axes.margins(x=0.25)
        _bar_axis(axes, labels, language(model).prediction)
        axes.set_xticks([])

    shown = f" (the top {_BARS} of {len(importance)})" if len(importance) > _BARS else ""
    return Chart(f"How far each input moves the prediction{shown}", draw, height_for(labels))


def _waterfall(model: Model, row: Floats, found: Attribution, title: str, scale: str) -> Chart:
    values, unit = value_texts(model, row), precision(model)
    ranked = sorted(found.parts.items(), key=lambda item: -abs(item[1]))
    labels = [wrapped(f"{name} = {values[name]}", 40, 2) for name, _ in ranked[:_BARS]]
    parts = [part for _, part in ranked[:_BARS]]
    if rest := ranked[_BARS:]:
        labels.append(f"{len(rest)} more")
        parts.append(sum(part for _, part in rest))
    labels = ["base", *labels, "total"]

    def draw(axes: Axes) -> None:
        edges, places = np.cumsum([found.base, *parts]), np.arange(1, len(parts) + 1)
        axes.use_sticky_edges = False
        colours = [AMBER if part > 0 else BLUE for part in parts]
        bars = axes.barh(places, parts, 0.7, edges[:-1], color=colours)
        axes.bar_label(bars, [fixed(part, unit, "+") for part in parts], padding=3)
        axes.vlines(edges, np.append(0, places), np.append(places, len(parts) + 1), GREY, lw=0.6)
        for edge, place in ((edges[0], 0), (edges[-1], len(parts) + 1)):
            axes.plot(edge, place, "o", color=GREY)
            axes.annotate(fixed(edge, unit), (edge, place), (7, -3), textcoords="offset points")
        axes.margins(x=0.18)
        _bar_axis(axes, labels, scale)

    return Chart(title, draw, 1.3 * height_for(labels))


def explanation_charts(model: Model, row: Floats, explanation: Explanation) -> list[Chart]:
    """A waterfall from the base to the score, for the shares and for any SHAP values."""
    panels = {"Each input's share": explanation.shares, "SHAP values": explanation.shap}
    return [
        _waterfall(model, row, found, title, explanation.scale)
        for title, found in panels.items()
        if found
    ]


def calibration_chart(calibration: Floats) -> Chart:
    """`calibration` is that of `Quality`."""
    predicted, observed, margin, _ = calibration.T

    def draw(axes: Axes) -> None:
        top = min(1, 1.1 * max(predicted.max(), (observed + margin).max(), 1e-3))
        axes.plot([0, top], [0, top], "--", color=GREY, linewidth=0.8)
        axes.errorbar(predicted, observed, margin, marker="o", markersize=4, color=BLUE)
        axes.set(xlim=(0, top), ylim=(0, top), xlabel="predicted risk", ylabel="observed")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5))
            axis.set_major_formatter(lambda share, _: f"{figure(100 * share)}%")

    return Chart("Calibration", draw, 2.6)


def model_charts(model: Model) -> list[Chart]:
    """All that is drawn of a whole model."""
    charts = [_importance_chart(model), *effect_charts(model)]
    if model.quality and model.quality.calibration is not None:
        charts.append(calibration_chart(model.quality.calibration))
    return charts
