"""`Executor`: where an episode runs. That is a worker process, here or on a Ray node."""

from abc import ABC, abstractmethod

from patternbench.records.episode import Arm, EpisodeKey, EpisodeRecord
from patternbench.records.events import Emit


class Executor(ABC):
    """Runs a job's episodes on one host. Only plain data goes in and comes out.

    Each method raises ServerLost if the host can run no more episodes.
    """

    # The `host` of its records. It is empty for agents that run elsewhere.
    label: str

    @abstractmethod
    async def run(self, key: EpisodeKey, emit: Emit, concurrency: int = 1) -> EpisodeRecord:
        """Run one episode, and grade it. Up to `concurrency` run at once."""

    @abstractmethod
    async def best_concurrency(self, arm: Arm, emit: Emit) -> int:
        """Measure how many episodes at once pay on the arm's model. No other may be running."""

    @abstractmethod
    async def load(self, arm: Arm, emit: Emit) -> None:
        """Load the arm's models, as `run` does by itself."""

    @abstractmethod
    async def unload(self) -> None:
        """Free the memory of the models that were loaded."""

    @abstractmethod
    async def aclose(self) -> None:
        """End the workers, and close the connections."""
