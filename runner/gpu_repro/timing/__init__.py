"""Time steps under several settings, and say what one costs against another. Start at `measure.py`."""
