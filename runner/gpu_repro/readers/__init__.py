"""Readers of what a script prints and writes. None imports the script's libraries or runs code from a file."""

import threading

ONE_AT_A_TIME = threading.Lock()  # runs overlap, and the limits on memory are for one file


class Unreadable(Exception):
    """The message says why, and reads on from the name of the file or value."""
