import threading
from functools import partial

import pytest
import torch

from steadfit.pipeline._threads import Job, run_jobs, using_threads


def test_jobs_share_the_threads_wait_for_what_they_need_and_keep_apart_when_asked():
    both_running, only_one, ended = threading.Barrier(2, timeout=20), threading.Lock(), []

    def meet(name):
        both_running.wait()
        ended.append((name, torch.get_num_threads()))

    def alone():
        assert only_one.acquire(blocking=False)
        threading.Event().wait(0.02)
        only_one.release()

    jobs = {
        "first": Job(partial(meet, "first")),
        "last": Job(lambda: ended.append(("last", 1)), after="first"),
        "beside": Job(partial(meet, "beside")),
        **dict.fromkeys(range(4), Job(alone, alone=True)),
    }
    steps = []
    with using_threads(2):
        run_jobs(jobs, steps.append)
        assert torch.get_num_threads() == 2
    assert sum(steps) == 7
    assert ("beside", 1) in ended
    assert ended.index(("first", 1)) < ended.index(("last", 1))


def test_a_failure_is_raised_and_what_needs_it_never_starts():
    started = []
    jobs = {0: Job(lambda: 1 / 0), 1: Job(lambda: started.append(1), after=0)}
    with using_threads(2), pytest.raises(ZeroDivisionError):
        run_jobs(jobs, started.append)
    assert not started
