"""A model as one SQL query."""

from fedxai_core.explain.sql.export import export_sql

__all__ = ["export_sql"]
