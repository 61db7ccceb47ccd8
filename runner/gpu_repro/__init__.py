"""Checks whether GPU training is reproducible. The public interface is the command line."""

__version__ = "1.0.0"
