"""From what a user chooses to the `JobSpec` of a description or an evaluation."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

import msgspec

from fedxai_core.choices.formula_text import with_derived
from fedxai_core.choices.survey import survey
from fedxai_core.errors import require
from fedxai_core.model.file import Model
from fedxai_core.offer import Offer
from fedxai_core.schema import Column, Schema, fold
from fedxai_core.spec import JobSpec
from fedxai_core.studies import DESCRIBE_EPSILON, EVALUATE_EPSILON, NO_TARGET, Study
from fedxai_core.study.evaluate import joint_schema
from fedxai_services.job_options import (
    JobOptions,
    Names,
    Say,
    document_of,
    finished_spec,
    listed,
    texts_of,
)


class StudyOptions(TypedDict, total=False):
    """`by` names a category, which may be derived, whose levels are the subgroups. The others are
    as for a job that trains, but for the default `epsilon`."""

    by: str | None
    filter: Names | None
    derive: Names | None
    epsilon: float | None
    exact: bool | None
    clients: Names | None
    min_clients: int | None


class _Choice:
    """The columns that the options may name."""

    def __init__(self, offers: Mapping[str, Offer], options: StudyOptions) -> None:
        unknown = ", ".join(sorted(options.keys() - StudyOptions.__annotations__.keys()))
        require(not unknown, f"there is no option {unknown}")
        self._options, self._clients = options, listed(options.get("clients"))
        self.shared = survey({n: o for n, o in offers.items() if n in (self._clients or offers)})
        columns = with_derived(self.shared.usable, texts_of(options.get("derive")))
        self.known = {fold(column.name): column for column in columns}
        self.by = [self.column(by)] if (by := options.get("by")) else []

    def column(self, name: str) -> Column:
        """The survey says why one cannot be used."""
        return self.known.get(fold(name)) or self.shared.column(name).offered.column

    def spec(self, schema: Schema, models: Sequence[str], holdout: float, usual: float) -> JobSpec:
        """`usual` is the epsilon unless the options give one."""
        given = self._options
        study = Study(tuple(models), self.by[0].name if self.by else "")
        settings = {"study": msgspec.to_builtins(study), "clients": self._clients, "epsilon": usual}
        options: JobOptions = {
            "filter": given.get("filter"),
            "epsilon": given.get("epsilon"),
            "exact": given.get("exact"),
            "min_clients": given.get("min_clients"),
            "holdout": holdout,
            "settings": settings,
        }
        names = [column.name for column in self.shared.columns]
        return finished_spec(
            document_of(options), options, schema, names, lambda n: self.shared.column(n).offered
        )


def describe_spec(
    offers: Mapping[str, Offer], columns: Names | None, options: StudyOptions, say: Say
) -> JobSpec:
    """Of the named `columns`, or else of all that every site offers alike and the derived ones."""
    choice = _Choice(offers, options)
    names = listed(columns, choice.known)
    for column in choice.shared.columns:
        if column.obstacle and not names:
            say(f"{column.name}: left out, as {column.obstacle}")
    chosen = [*map(choice.column, names or choice.known), *choice.by]
    require(chosen, "no column is on offer at every site: see `fedxai job columns`")
    return choice.spec(Schema(NO_TARGET, tuple(dict.fromkeys(chosen))), (), 0.0, DESCRIBE_EPSILON)


def evaluate_spec(
    offers: Mapping[str, Offer], models: Sequence[tuple[str, Model]], options: StudyOptions
) -> JobSpec:
    """`models` are one or two, each after its job's name. They are scored on the largest holdout
    that none of them was trained on and, unless the options give a filter or are exact, under the
    comparisons of their own filters."""
    require(len(models) in (1, 2), "name one job to evaluate, or two")
    for name, model in models:
        problem = "it had no holdout, or is of fedxai 0.1. Train it again"
        require(model.holdout, f"{name!r} may have been trained on today's holdout: {problem}")
    choice = _Choice(offers, options)
    names, scored = zip(*models, strict=True)
    holdout = min(model.holdout for model in scored)
    spec = choice.spec(joint_schema(scored, choice.by), names, holdout, EVALUATE_EPSILON)
    if spec.filter or spec.exact:
        return spec
    own = dict.fromkeys(test for model in scored for test in model.filter)
    return msgspec.structs.replace(spec, filter=tuple(own))
