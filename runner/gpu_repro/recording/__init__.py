"""What a finished run leaves on disk, and how it is read. All judging starts from here."""

import threading

ONE_AT_A_TIME = threading.Lock()  # runs overlap, and the limits on memory are for one file
