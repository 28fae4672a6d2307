"""Train one readable model across organisations that cannot pool their rows.

    model = fedxai.simulate([north, south, west], target="stay")      # on this machine
    model = fedxai.Federation("operator.yaml").train(target="stay")   # in a running federation
    model.predict(patients)

docs/python.md is the manual.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedxai.errors import FedxaiError, JobFailed, NoSuchJob, NotAllowed, Unreachable
    from fedxai.federation import Federation
    from fedxai.simulation import simulate
    from fedxai.status import Client, Job, Plan, Served
    from fedxai_core.estimators import (
        AdditiveClassifier,
        AdditiveRegressor,
        TSKClassifier,
        TSKRegressor,
    )
    from fedxai_core.explain.sql.export import export_sql
    from fedxai_core.model.file import Model, load_model
    from fedxai_core.study.evaluation import Evaluation
    from fedxai_core.study.results import load_summary
    from fedxai_core.study.summary import Summary
    from fedxai_services.study.local import compare, score

__all__ = [
    "AdditiveClassifier",
    "AdditiveRegressor",
    "Client",
    "Evaluation",
    "Federation",
    "FedxaiError",
    "Job",
    "JobFailed",
    "Model",
    "NoSuchJob",
    "NotAllowed",
    "Plan",
    "Served",
    "Summary",
    "TSKClassifier",
    "TSKRegressor",
    "Unreachable",
    "compare",
    "export_sql",
    "load_model",
    "load_summary",
    "score",
    "simulate",
]

# A name loads its module on first use, so nobody waits for a library that they do not need.
_HOMES = {
    "fedxai.errors": ("FedxaiError", "JobFailed", "NoSuchJob", "NotAllowed", "Unreachable"),
    "fedxai.federation": ("Federation",),
    "fedxai.simulation": ("simulate",),
    "fedxai.status": ("Client", "Job", "Plan", "Served"),
    "fedxai_core.estimators": (
        "AdditiveClassifier",
        "AdditiveRegressor",
        "TSKClassifier",
        "TSKRegressor",
    ),
    "fedxai_core.explain.sql.export": ("export_sql",),
    "fedxai_core.model.file": ("Model", "load_model"),
    "fedxai_core.study.evaluation": ("Evaluation",),
    "fedxai_core.study.results": ("load_summary",),
    "fedxai_core.study.summary": ("Summary",),
    "fedxai_services.study.local": ("compare", "score"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
