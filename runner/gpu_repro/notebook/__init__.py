"""Runs a Jupyter notebook with the user's own Python. It needs IPython only if the notebook does."""
