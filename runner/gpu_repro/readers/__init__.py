"""Readers of what a script prints and writes. None imports the script's libraries or runs code from a file."""


class Unreadable(Exception):
    """The message says why, and reads on from the name of the file or value."""
