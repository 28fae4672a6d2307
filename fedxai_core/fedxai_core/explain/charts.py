"""The one way in which a chart is styled and saved, for a file or for a page.

Figures are made without pyplot, so they need no display.
"""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from fedxai_core.explain.wording import value_text
from fedxai_core.formats import figure, safe
from fedxai_core.schema import Column

BLUE, AMBER, GREY = "#2f7fd0", "#d9730d", "#6f7b8a"
# In inches. At this width a chart fits a phone at its natural size.
_WIDTH, HEIGHT, _LINE = 3.4, 2.2, 0.17
_STYLE: dict[Any, Any] = {
    # A dollar sign in a column's name must not start a formula.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedxai",
    "font.size": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(
        color=[BLUE, AMBER, *matplotlib.color_sequences["tab10"][2:]] * 2,
        linestyle=["-"] * 10 + ["--"] * 10,
    ),
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor"), GREY),
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
}


class Chart(NamedTuple):
    """`draw` fills axes that are `height` inches tall."""

    title: str
    draw: Callable[[Axes], None]
    height: float = HEIGHT


def wrapped(text: str, width: int = 22, lines: int = 3) -> str:
    return textwrap.fill(safe(text), width, max_lines=lines, placeholder="...")


def height_for(labels: Sequence[str]) -> float:
    """Of a chart with a line for each label."""
    lines = max(label.count("\n") + 1 for label in labels)
    return max(HEIGHT, 0.6 + _LINE * len(labels) * lines)


def as_image(chart: Chart) -> str:
    """A data URL for a page, which gives the title. An image can run no script."""
    out = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser sets the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing = Figure((_WIDTH, chart.height), layout="constrained")
        chart.draw(drawing.subplots())
        drawing.savefig(out, format="svg", transparent=True, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(out.getvalue()).decode()}"


def save(charts: Sequence[Chart], path: Path, across: int = 3, widen: float = 1.15) -> None:
    """As one sheet, in the format of the path's suffix."""
    across = min(across, len(charts))
    lines = [charts[start : start + across] for start in range(0, len(charts), across)]
    heights = [0.4 + max(chart.height for chart in line) for line in lines]
    with matplotlib.rc_context(_STYLE):
        sheet = Figure((widen * _WIDTH * across, sum(heights)), dpi=150, layout="constrained")
        grid = sheet.add_gridspec(len(lines), across, height_ratios=heights)
        for place, chart in enumerate(charts):
            axes = sheet.add_subplot(grid[place])
            axes.set_title(wrapped(chart.title, round(30 * widen)), loc="left", color="black")
            chart.draw(axes)
        sheet.savefig(path)


def number_ticks(axis: Any, column: Column | None = None, log: bool = False) -> None:
    def text(value: float, _: int) -> str:
        if column and column.date:
            return value_text(column, round(value))
        return f"{value:.4g}" if abs(value) >= 1e7 or 0 < abs(value) < 1e-4 else figure(value, 8)

    low, high = axis.get_view_interval()
    few = MaxNLocator(3 if column and column.date else 4)
    decades = LogLocator(numticks=6, subs=(1, 3) if high < 300 * low else (1,))
    axis.set_major_locator(decades if log and high > 10 * low else few)
    if log:
        axis.set_label_text("log scale")
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(text))
