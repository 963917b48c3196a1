"""A clock that stands still while this process does, as after Ctrl-Z or in a frozen container."""

import os
import threading
import time

TICK_S = 0.1
# A longer gap between two readings, in which the process used no CPU, was a pause.
GAP_S = 0.6


class _Clock:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.paused_s = 0.0
        self._lock = threading.Lock()
        self._idle_s: float | None = None

    def now(self) -> float:
        with self._lock:
            wall = time.perf_counter()
            idle_s = wall - time.process_time()
            if self._idle_s is None:
                threading.Thread(target=self._tick, daemon=True).start()
            elif idle_s - self._idle_s > GAP_S:
                self.paused_s += idle_s - self._idle_s - TICK_S
            self._idle_s = idle_s
            return wall - self.paused_s

    def _tick(self) -> None:
        while True:
            time.sleep(TICK_S)
            self.now()


_clock = _Clock()
if hasattr(os, "register_at_fork"):  # The ticking thread does not survive a fork.
    os.register_at_fork(after_in_child=_clock.reset)


def now() -> float:
    """Return the seconds since an arbitrary moment, less those of any pause."""
    return _clock.now()


def paused_s() -> float:
    """Return the total length of the pauses so far."""
    _clock.now()
    return _clock.paused_s
