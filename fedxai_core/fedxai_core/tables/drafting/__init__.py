"""Proposes a job's `schema` or a site's `catalogue` from rows at hand.

`kinds` judges what each column holds, and `levels` chooses the levels and missing codes to list.
"""
