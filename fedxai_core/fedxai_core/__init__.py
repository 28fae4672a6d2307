"""Readable fuzzy models: rules, the queries that learn them, and the model file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedxai_core.estimators import (
        AdditiveClassifier,
        AdditiveRegressor,
        TSKClassifier,
        TSKRegressor,
    )
    from fedxai_core.model.file import load_model

__all__ = ["AdditiveClassifier", "AdditiveRegressor", "TSKClassifier", "TSKRegressor", "load_model"]


def __getattr__(name: str) -> Any:
    """scikit-learn takes a second to import, and most commands never need it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "model.file" if name == "load_model" else "estimators"
    return getattr(import_module(f"{__name__}.{home}"), name)
