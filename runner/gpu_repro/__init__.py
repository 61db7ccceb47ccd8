"""Checks whether GPU training is reproducible. Of its Python names, only `replacements.install` is public."""

__version__ = "1.0.0"
