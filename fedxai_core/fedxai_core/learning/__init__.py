"""Learners are generators with no I/O: they yield queries, are sent sums, and return a model."""
