"""Checks whether GPU training is reproducible. The public interface is the command line."""

__version__ = "0.1.0"
