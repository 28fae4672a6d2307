"""Clipping, noise and what they cost."""
