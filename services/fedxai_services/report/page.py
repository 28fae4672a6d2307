"""Fills the template. Every value is escaped, so a column's name stays text."""

import math
import re
from collections import Counter
from typing import NamedTuple

import jinja2

from fedxai_core.errors import require
from fedxai_core.explain.attribution import global_importance
from fedxai_core.explain.narration import fixed
from fedxai_core.explain.rules import condition_text, precision, rule_text
from fedxai_core.formats import figure, plural, safe
from fedxai_core.learning.steps.leakage import auc_ceiling, tpr_ceiling
from fedxai_core.model.file import Model, decode_model
from fedxai_core.model.rules import RuleBase
from fedxai_security.audit.verify.bundle import date, read_bundle
from fedxai_security.audit.verify.verdict import Verdict
from fedxai_services.report import figures

_IMPORTANT_INPUTS = 10
# Where a line of a consequent may break.
_NEXT_TERM = re.compile(r" (?=[+-] \S+ \* )")


class _Condition(NamedTuple):
    """`outline` draws its fuzzy sets. A category has none."""

    words: str
    outline: str | None


class _Rule(NamedTuple):
    rows: float
    conditions: list[_Condition]
    terms: list[str]


def _rules(model: Model, rules: RuleBase, unit: float) -> list[_Rule]:
    shown = []
    for index, rule in enumerate(rules.rules):
        conditions = []
        for condition in rule.antecedent:
            partition = rules.partitions[condition.input]
            outline = figures.outline(partition.sets, condition.sets) if partition else None
            conditions.append(_Condition(condition_text(model, rules, condition), outline))
        lines = rule_text(model, rules, index, unit)
        start = next(n for n, line in enumerate(lines) if line.startswith(("  THEN", "  ALWAYS")))
        formula = " ".join(line.strip() for line in lines[start:]).partition(" ")[2]
        shown.append(_Rule(max(rule.rows, 0), conditions, _NEXT_TERM.split(formula)))
    return shown


def _fuzzy_sets(model: Model, rules: RuleBase) -> list[tuple[str, list[figures.FuzzySet]]]:
    """Of the inputs that some rule has a condition on; with one rule, of all numbers."""
    used = {condition.input for rule in rules.rules for condition in rule.antecedent}
    columns = enumerate(zip(model.schema.inputs, rules.partitions, strict=True))
    return [
        (column.name, figures.fuzzy_sets(partition))
        for place, (column, partition) in columns
        if partition and (place in used or not used)
    ]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Escaping leaves control characters, such as those that turn text around.
        finalize=lambda value: safe(value) if type(value) is str else value,
    )
    environment.filters.update(
        figure=figure,
        plural=plural,
        fixed=fixed,
        date=date,
        points=figures.points,
        root=lambda square: math.sqrt(max(square, 0)),
        percent=lambda share, digits=0: f"{share:.{digits}%}",
    )
    environment.globals.update(
        bars=figures.bars, ceiling=figures.ceiling, auc_ceiling=auc_ceiling, tpr_ceiling=tpr_ceiling
    )
    return environment.get_template("page.html")


def render_report(bundle: bytes, verdict: Verdict, name: str = "") -> str:
    """The page of a job in a verified bundle: by default, of the one that succeeded last."""
    jobs = [job for job in verdict.jobs if job.model and name in ("", job.name)]
    require(jobs, f"the bundle has no job {f'named {name!r} ' if name else ''}that succeeded")
    job = jobs[-1]
    model = decode_model(read_bundle(bundle).contents.models[job.name])
    rules = model.predictor if isinstance(model.predictor, RuleBase) else None
    unit = precision(model)
    return _template().render(
        verdict=verdict,
        job=job,
        model=model,
        unit=unit,
        rules=_rules(model, rules, unit) if rules else [],
        fuzzy_sets=_fuzzy_sets(model, rules) if rules else [],
        importance=dict(list(global_importance(model).items())[:_IMPORTANT_INPUTS]),
        sums=Counter(round.step for round in job.rounds),
        timeline=figures.timeline(job.rounds),
    )
