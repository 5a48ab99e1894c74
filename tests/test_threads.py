import threading
from functools import partial

import pytest
import torch

from steadfit._notes import collecting_notes, note
from steadfit._threads import run_tasks, using_threads


def test_tasks_share_the_threads_and_pass_on_their_notes_in_order():
    both_running, ended = threading.Barrier(2, timeout=20), []

    def meet(name):
        both_running.wait()
        note(name, caution=name == "second")
        return name, torch.get_num_threads()

    with using_threads(2), collecting_notes() as notes:
        results = run_tasks([partial(meet, "first"), partial(meet, "second")], ended.append)
        assert torch.get_num_threads() == 2
    assert results == ended == [("first", 1), ("second", 1)]
    assert list(notes.items()) == [("first", False), ("second", True)]


def test_a_failure_is_raised_and_the_threads_are_as_before():
    before = torch.get_num_threads()
    with pytest.raises(ZeroDivisionError), using_threads(2):
        run_tasks([lambda: 1 / 0], print)
    assert torch.get_num_threads() == before
