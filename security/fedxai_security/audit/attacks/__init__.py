"""Attacks that try to refute the guarantee."""
