"""Explanations as pictures. Figures are made without pyplot, so they need no display."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedxai_core.codec import Floats
from fedxai_core.explain.attribution import Attribution, Explanation
from fedxai_core.explain.narration import fixed, value_texts
from fedxai_core.explain.rules import precision
from fedxai_core.formats import safe
from fedxai_core.model.file import Model

BARS = 12
_UP, _DOWN, _PLAIN = "#d55e00", "#0072b2", "#555555"
# A dollar sign in a column's name must not start a formula.
_LITERAL: dict[str, Any] = {"parse_math": False}


def _short(text: str, width: int = 40) -> str:
    return safe(text if len(text) <= width else text[: width - 3] + "...")


def _bars(axes: Axes, labels: list[str], title: str, unit_label: str) -> None:
    axes.set_yticks(range(len(labels)), labels, **_LITERAL)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.set_title(title, loc="left", **_LITERAL)
    axes.set_xlabel(_short(unit_label, 70), **_LITERAL)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)


def importance_figure(model: Model, importance: Mapping[str, float]) -> Figure:
    names, values = list(importance)[:BARS], list(importance.values())[:BARS]
    figure = Figure((8, 1.4 + 0.35 * len(names)), dpi=150, layout="constrained")
    axes, unit = figure.subplots(), precision(model)
    bars = axes.barh(range(len(names)), values, color=_DOWN)
    axes.bar_label(bars, [fixed(value, unit) for value in values], padding=3)
    axes.margins(x=0.12)
    shown = f" (the top {BARS} of {len(importance)})" if len(importance) > BARS else ""
    title = f"How far each input moves the prediction{shown}"
    _bars(axes, list(map(_short, names)), title, model.schema.target.name)
    return figure


def explanation_figure(model: Model, row: Floats, explanation: Explanation) -> Figure:
    """A waterfall from the base to the prediction, for the shares and for SHAP values if any."""
    panels = []
    if explanation.shares and explanation.rule:
        rule = explanation.rule
        title = f"Each input's share: rule {rule.rule}, strength {rule.strength:.2f}"
        panels.append((explanation.shares, title, "at the inputs' means"))
    if explanation.shap:
        panels.append((explanation.shap, "SHAP values", "mean at the centres"))
    height = 2 + 0.35 * min(len(row), BARS + 1)
    figure = Figure((8, height * len(panels)), dpi=150, layout="constrained")
    values = dict(zip((c.name for c in model.schema.inputs), value_texts(model, row), strict=True))
    for axes, panel in zip(figure.subplots(len(panels), squeeze=False).flat, panels, strict=True):
        _waterfall(axes, model, values, *panel)
    return figure


def _waterfall(
    axes: Axes,
    model: Model,
    values: Mapping[str, str],
    attribution: Attribution,
    title: str,
    base_label: str,
) -> None:
    ranked = sorted(attribution.parts.items(), key=lambda item: -abs(item[1]))
    labels = [f"{_short(name)} = {_short(values[name], 20)}" for name, _ in ranked[:BARS]]
    parts = [part for _, part in ranked[:BARS]]
    if rest := ranked[BARS:]:
        labels.append(f"{len(rest)} more")
        parts.append(sum(part for _, part in rest))
    edges, unit = np.cumsum([attribution.base, *parts]), precision(model)
    places = np.arange(1, len(parts) + 1)
    axes.use_sticky_edges = False
    bars = axes.barh(places, parts, 0.7, edges[:-1], color=[_UP if p > 0 else _DOWN for p in parts])
    axes.bar_label(bars, [fixed(part, unit, "+") for part in parts], padding=3)
    axes.vlines(edges, np.append(0, places), np.append(places, len(parts) + 1), _PLAIN, lw=0.6)
    for edge, place in ((edges[0], 0), (edges[-1], len(parts) + 1)):
        axes.plot(edge, place, "o", color=_PLAIN)
        axes.annotate(fixed(edge, unit), (edge, place), (7, -3), textcoords="offset points")
    axes.margins(x=0.18)
    _bars(axes, [base_label, *labels, "prediction"], title, model.schema.target.name)
