"""Split a saved file into named parts with a digest each, in bounded memory and without running code from it.

The probe reads what a script has just saved with this package, and the host reads the spec's `outputs` with it. So it
imports only the standard library. Start at `formats.py`.
"""
