"""Jobs on several groups of GPUs: who runs what, and how a failure or Ctrl-C ends them."""

import signal
import threading
import time

import pytest

from gpu_repro.gpu.pool import spread


def test_every_job_runs_once_and_no_group_runs_two_at_a_time():
    busy = {gpus: threading.Lock() for gpus in "abc"}
    all_started = threading.Barrier(3, timeout=10)
    done = []

    def work(job, gpus):
        assert busy[gpus].acquire(blocking=False)
        all_started.wait()
        done.append(job)
        busy[gpus].release()

    spread(range(9), "abc", work, threading.Event())
    assert sorted(done) == list(range(9))


def test_the_first_failure_is_raised_after_the_others_have_cleaned_up():
    stop, cleaned = threading.Event(), []
    all_started = threading.Barrier(3, timeout=10)

    def work(job, gpus):
        all_started.wait()
        if gpus == "c":
            raise OSError("first")
        stop.wait(10)
        time.sleep(0.05)
        cleaned.append(gpus)
        raise OSError("later")

    with pytest.raises(OSError, match="first"):
        spread(range(9), "abc", work, stop)
    assert sorted(cleaned) == ["a", "b"]


@pytest.mark.parametrize("main_thread_is_busy", [True, False])
def test_ctrl_c_stops_every_group(main_thread_is_busy):
    stop, ended = threading.Event(), []
    both_started = threading.Barrier(2, timeout=10)

    def work(job, gpus):
        both_started.wait()
        if gpus == "b":
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            ended.append("stopped" if stop.wait(10) else "never stopped")
        elif main_thread_is_busy:
            time.sleep(10)  # work that does not watch `stop`
            ended.append("never interrupted")

    # Not SIGINT itself, which a shell makes its background jobs ignore.
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            spread(range(2), "ab", work, stop)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert ended == ["stopped"]
