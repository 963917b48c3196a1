import pytest

from patternbench.worker import Worker, WorkerDied


def test_a_worker_that_cannot_start_is_dead_at_once():
    for _ in range(10):
        worker = Worker("no_such_module", quiet=True)
        assert not worker.alive
        with pytest.raises(WorkerDied):
            worker.call("load", [], seconds=60)
