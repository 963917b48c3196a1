import pytest

from patternbench.base.process import KillableProcess, ProcessDied


def test_a_worker_that_cannot_start_is_dead_at_once():
    for _ in range(10):
        worker = KillableProcess("no_such_module", quiet=True)
        assert not worker.alive
        with pytest.raises(ProcessDied):
            worker.call("load", [], seconds=60)
