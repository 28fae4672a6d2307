"""The report's own charts."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from fedxai_core.explain.charts import AMBER, BLUE, GREY, Chart, wrapped
from fedxai_core.model.file import Model
from fedxai_security.audit.ceilings import tpr_ceiling
from fedxai_security.audit.verify.verdict import Round


def roc_chart(model: Model) -> Chart:
    """The measured curve, and the best that the guarantee leaves to any attack."""

    def draw(axes: Axes) -> None:
        if model.leakage:
            axes.plot(*model.leakage.roc.T, color=BLUE, linewidth=2, label="measured")
        if model.privacy and model.privacy.epsilon:
            rates = np.linspace(0, 1, 80) ** 2
            ceiling = [tpr_ceiling(model, rate) for rate in rates]
            axes.plot(rates, ceiling, color=AMBER, label="ceiling from ε")
            axes.fill_between(rates, ceiling, 1, color=AMBER, alpha=0.12, linewidth=0)
        axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.8, label="guessing")
        axes.set(xlim=(0, 1), ylim=(0, 1), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
        axes.set(xlabel="other rows called members", ylabel="training rows found")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="lower right")

    return Chart("The attack's ROC curve", draw, 2.5)


def timeline_chart(rounds: Sequence[Round]) -> Chart:
    """A lane per step. It starts with the first round, or earlier if a clock was put back."""
    start, steps = min(r.start for r in rounds), list(dict.fromkeys(r.step for r in rounds))

    def draw(axes: Axes) -> None:
        for lane, step in enumerate(steps):
            spans = [(r.start - start, r.seconds) for r in rounds if r.step == step]
            axes.broken_barh(spans, (lane - 0.3, 0.6), color=BLUE, alpha=0.6, linewidth=0.5)
        axes.set_yticks(range(len(steps)), [wrapped(step, 16, 2) for step in steps])
        axes.set(xlabel="seconds", ylim=(len(steps) - 0.5, -0.5))

    return Chart("Round timeline", draw, 0.7 + 0.25 * len(steps))
