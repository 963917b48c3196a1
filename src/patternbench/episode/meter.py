"""An episode's steps, clock and budget. They live outside the pattern, so a crash keeps them."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from patternbench.episode.failures import BudgetExceeded, Failure, Timeout
from patternbench.records.episode import (
    ApprovalStep,
    Attempt,
    EmbeddingCall,
    ModelStep,
    OwnSetup,
    Step,
    ToolStep,
    Usage,
    total,
)
from patternbench.records.manifest import Budget


class Snapshot(NamedTuple):
    """What a meter holds at one moment, with only the step that has just changed."""

    step: Step | None
    # Its place among the steps, and whether it is still under way.
    number: int
    is_open: bool
    turn: int
    attempts: list[Attempt]
    flags: set[str]
    own_setup: OwnSetup
    state: dict[str, Any] | None
    # A call for embeddings that has just ended.
    embedding: EmbeddingCall | None


class Meter:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        # Where, and under what load, the episode is measured.
        self.host: str | None = None
        self.concurrency = 1
        self.on_change: Callable[[Snapshot], None] = lambda snapshot: None
        self.steps: list[Step] = []
        self.embeddings: list[EmbeddingCall] = []
        self.attempts: list[Attempt] = []
        # By turn, what an agent that runs elsewhere said that it spent.
        self.reported: dict[int, Usage] = {}
        # What happened to the episode's calls, and what applies to its host.
        self.own_setup = OwnSetup()
        self.flags: set[str] = set()
        self.host_flags: list[str] = []
        # Model calls of this conversation under earlier meters. A call is seeded by its place.
        self.earlier_calls = 0
        self.turn = 1
        self.attempt = 1
        # The tools' state before the call under way, in case that call never returns.
        self.state: dict[str, Any] | None = None
        # Once set, it is the episode's end, whatever the pattern catches.
        self.stopped: Failure | None = None
        # Steps under way, and how many of them wait for something that is not the agent's doing.
        self._open: list[Step] = []
        self._waiting = 0
        self._stopped_at: float | None = None
        self._lock = threading.RLock()
        self.start()

    def start(self) -> None:
        self._started = time.perf_counter()

    def close(self) -> None:
        """Make the steps final. It is called once, before the record is built."""

    def changed(self, step: Step | None = None, embedding: EmbeddingCall | None = None) -> None:
        """Send a snapshot, so that the episode's record outlasts its process."""
        number = next((n for n, one in enumerate(self.steps) if one is step), 0)
        is_open = any(one is step for one in self._open)
        rest = self.turn, self.attempts, set(self.flags), self.own_setup, self.state
        self.on_change(Snapshot(step, number, is_open, *rest, embedding))

    @property
    def model_steps(self) -> list[ModelStep]:
        return [step for step in self.steps if isinstance(step, ModelStep)]

    @property
    def tool_steps(self) -> list[ToolStep]:
        return [step for step in self.steps if isinstance(step, ToolStep)]

    def tokens(self) -> int | None:
        counts = (n for step in self.model_steps for n in (step.input_tokens, step.output_tokens))
        return total(counts)

    def spent_on_model(self) -> dict[str, int]:
        """Return what counts against the budget, by its key. Unknown tokens spend nothing."""
        calls = self.model_steps
        tokens = sum((call.input_tokens or 0) + (call.output_tokens or 0) for call in calls)
        return {"model_calls": len(calls), "tokens": tokens}

    def elapsed(self) -> float:
        with self._lock:
            return (self._stopped_at or time.perf_counter()) - self._started

    def time_left(self) -> float:
        return self.budget.timeout - self.elapsed()

    def pause_clock(self, seconds: float) -> None:
        """Take time that is not the pattern's doing off the clock."""
        with self._lock:
            self._started += seconds

    @contextmanager
    def excluding_time(self) -> Iterator[None]:
        """Mark a wait that is not the agent's. The clock stops unless another step is at work."""
        self._count(waiting=1)
        try:
            yield
        finally:
            self._count(waiting=-1)

    def _count(self, waiting: int = 0) -> None:
        with self._lock:
            self._waiting += waiting
            if self._waiting >= max(1, len(self._open)):
                self._stopped_at = self._stopped_at or time.perf_counter()
            elif self._stopped_at:
                self._started += time.perf_counter() - self._stopped_at
                self._stopped_at = None

    def out_of_time(self) -> Timeout:
        return Timeout(f"no answer within {self.budget.timeout:g} s")

    def spent_all(self, name: str) -> BudgetExceeded:
        limit = getattr(self.budget, name)
        return BudgetExceeded(f"spent all {limit} {name.replace('_', ' ')}", name)

    def stop(self, failure: Failure) -> NoReturn:
        self.stopped = self.stopped or failure
        raise self.stopped

    @contextmanager
    def measure(self, step: Step) -> Iterator[None]:
        """Admit a step if the budget allows, and time it. It is recorded from its start."""
        self.admit(step)
        step.turn, step.attempt, step.start_s = self.turn, self.attempt, self.elapsed()
        self.steps.append(step)
        self._open.append(step)
        self._count()
        try:
            self.changed(step)
            yield
        except BaseException:
            step.error = "abandoned"
            raise
        finally:
            self._open = [other for other in self._open if other is not step]
            self._count()
            step.duration_s = max(0.0, self.elapsed() - step.start_s)
            self.state = None
            self.changed(step)

    def admit(self, step: Step) -> None:
        """Raise the episode's failure unless it may take this step."""
        if self.stopped:
            raise self.stopped
        if isinstance(step, ApprovalStep):
            # Each may belong to a call, so only more of them than that spend the budget.
            spent = {"tool_calls": sum(isinstance(one, ApprovalStep) for one in self.steps) - 1}
        elif isinstance(step, ToolStep):
            spent = {"tool_calls": len(self.tool_steps)}
        else:
            spent = self.spent_on_model() if isinstance(step, ModelStep) else {}
        for name, amount in spent.items():
            if amount >= getattr(self.budget, name):
                self.stop(self.spent_all(name))
