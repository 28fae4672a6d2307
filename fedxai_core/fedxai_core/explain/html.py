"""A model as HTML, for the report, the server's page and a notebook.

Every value is escaped, so a column's name stays text. A page loads nothing from elsewhere.
"""

from importlib.util import find_spec
from typing import Any

import jinja2

from fedxai_core.explain.attribution import explain
from fedxai_core.explain.effects import global_importance, typical_row
from fedxai_core.explain.narration import explanation_sections, importance_texts, value_texts
from fedxai_core.explain.rules import listing
from fedxai_core.explain.summary import summary_facts
from fedxai_core.formats import figure, plural, safe
from fedxai_core.model.file import Model

# Each takes some 30 ms. `fedxai explain --plot` draws them all.
MOST_CHARTS = 36


def environment(package: str = __package__) -> jinja2.Environment:
    """For the templates of `package`, which may use those of this one."""
    found = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(p) for p in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Escaping leaves control characters, such as those that turn text around.
        finalize=lambda value: safe(value) if type(value) is str else value,
    )
    found.filters.update(figure=figure, plural=plural, kind=lambda block: type(block).__name__)
    return found


def can_draw() -> bool:
    """The container image leaves matplotlib out."""
    return find_spec("matplotlib") is not None


def model_parts(model: Model) -> dict[str, Any]:
    """What the template model.html shows."""
    importance, sections = global_importance(model), listing(model)
    images, calibration, undrawn = [], None, 0
    if can_draw():
        from fedxai_core.explain import charts, plots

        drawn = plots.effect_charts(model)
        images = [(chart.title, charts.as_image(chart)) for chart in drawn[:MOST_CHARTS]]
        undrawn = len(drawn) - len(images)
        if model.quality and model.quality.calibration is not None:
            calibration = charts.as_image(plots.calibration_chart(model.quality.calibration))
    row = typical_row(model)
    return {
        "model": model,
        "facts": summary_facts(model),
        "importance": importance,
        "importance_texts": importance_texts(model, importance),
        "can_draw": can_draw(),
        "images": images,
        "undrawn": undrawn,
        "calibration": calibration,
        "listing": sections,
        "example_row": value_texts(model, row),
        "example": explanation_sections(model, row, explain(model, row)) if sections else [],
    }


def model_html(model: Model) -> str:
    """A fragment with its own style, as a notebook displays it."""
    return environment().get_template("notebook.html").render(model_parts(model))
