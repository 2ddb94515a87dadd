"""Columns that are computed from an image's pixels and belong to no descriptor."""
