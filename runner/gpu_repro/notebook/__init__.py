"""Runs a Jupyter notebook with the user's own Python. It needs IPython only if the notebook does."""

# A JSON list of [byte offset, text, bytes replaced] for the notebook's code, as the probe sees it. Experiments set it.
EDITS_VARIABLE = "GPU_REPRO_NOTEBOOK_EDITS"
