"""Masked sums: keys, views, masks and their fixed-point words."""
