"""Make the garbage collector run seldom in the processes that tests start, and skip it when they exit.

Tests start about a thousand, which import torch and take a few steps. Collecting torch's objects is 30% of their time.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
