"""Readable fuzzy regression: rules, the queries that learn them, and the model file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedxai_core.estimators import TSKRegressor
    from fedxai_core.model.file import load_model

__all__ = ["TSKRegressor", "load_model"]

# scikit-learn takes a second to import, and most commands never need it.
_HOMES = {"TSKRegressor": "estimators", "load_model": "model.file"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
