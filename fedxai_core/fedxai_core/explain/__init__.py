"""A model and its predictions in words and numbers."""

from fedxai_core.explain.attribution import explain

__all__ = ["explain"]
