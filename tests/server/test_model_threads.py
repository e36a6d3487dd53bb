import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from pleura.annotation import model_threads
from pleura.annotation.model_threads import ModelThreads


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr(model_threads, "_core_count", lambda: 4)
    before = torch.get_num_threads()
    yield ModelThreads()
    torch.set_num_threads(before)


def test_lanes_run_at_once_on_half_of_the_cores_and_work_alone_gets_them_all(threads):
    both = threading.Barrier(2, timeout=30)

    def lane(name):
        both.wait()
        yield name, torch.get_num_threads()

    assert sorted(threads.side_by_side({lane("a"): 1, lane("b"): 1})) == [("a", 2), ("b", 2)]
    assert threads.compute(torch.get_num_threads) == 4


def test_one_thread_takes_every_core_and_later_threads_get_a_share(threads):
    assert len({threads.compute(threading.get_ident) for _ in range(6)}) == 1
    with ThreadPoolExecutor(1) as background:
        assert background.submit(torch.get_num_threads).result() == 2


def test_a_lane_may_end_early_and_its_error_reaches_the_caller(threads):
    assert sorted(threads.side_by_side({iter([1]): 3, iter([2, 3, 4]): 2})) == [1, 2, 3]
    with pytest.raises(ZeroDivisionError):
        list(threads.side_by_side({iter([1, 2]): 2, (1 / n for n in [0]): 1}))
