"""Small helpers that know nothing about checks."""
