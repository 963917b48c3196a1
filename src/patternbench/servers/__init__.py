"""`ModelServer`: the interface to whatever holds the models and answers their calls."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from patternbench.episode.model import Backend
from patternbench.errors import IncompleteError
from patternbench.records.episode import Embeddings
from patternbench.records.manifest import ModelCapabilities, ModelInfo, Options, ServerInfo
from patternbench.servers import hardware


class ServerLost(IncompleteError):
    """The server can run no more episodes."""


class ModelServer(ABC):
    """Models go by the names that the user gave. Each is fetched before any other use."""

    # The `host` of its episodes' records. It holds no password.
    label: str
    # Whether it is on another machine, whose hardware is not known.
    is_remote = False
    # Whether its prefix cache outlasts a request with another prompt.
    keeps_prompts = True

    @cached_property
    def checkups(self) -> dict[str, ModelCapabilities]:
        """By model, what its check-up on this server found."""
        return {}

    @cached_property
    def warnings(self) -> list[str]:
        """What was found wrong with the set-up before the run, for the manifest."""
        return []

    @cached_property
    def _warned_of(self) -> set[str]:
        return set()

    def gpu_warning(self, model: str, info: ModelInfo) -> str | None:
        """Return a warning if a loaded model is not wholly on the GPU, the first time only."""
        if model in self._warned_of or (self.is_remote and info.gpu_share == 0):
            return None
        if warning := hardware.off_the_gpu(model, info.gpu_share):
            self._warned_of.add(model)
        return warning

    @abstractmethod
    def identify(self) -> ServerInfo:
        """Return the version and the settings that results depend on."""

    @abstractmethod
    def default_models(self) -> list[str]:
        """Return the models for a run that names none."""

    @abstractmethod
    def fetch(self, model: str) -> ModelInfo:
        """Get the model if the server lacks it, and describe it. Raises InputError if unknown."""

    def tune(self, groups: Sequence[Sequence[str]], options: Options, concurrency: int) -> None:  # noqa: B027
        """Adapt the server or its requests to the fetched models. A group shares the memory."""

    @abstractmethod
    async def load(self, models: Sequence[str], options: Options) -> dict[str, ModelInfo]:
        """Load models together, and describe each as it then is. Raises ServerLost.

        One that a later model evicted has no `context_size`.
        """

    @abstractmethod
    async def probe(self, model: str, options: Options) -> bool:
        """Say whether the model still responds, to tell a slow reply from a hung server."""

    @abstractmethod
    async def unload(self, model: str) -> None:
        """Free the model's memory. Raises ServerLost."""

    @abstractmethod
    def backend(self, model: str, options: Options) -> Backend:
        """Return what answers the model's calls. It is asked for again at every call."""

    async def embed(self, request: dict[str, Any]) -> Embeddings:
        """Pass on an own agent's request, which has a `model`, and an `input` or a `prompt`."""
        return Embeddings(error="no_model", content="it serves only chat")

    def changed(self, models: Sequence[str]) -> str | None:
        """Describe how the server or one of these models is no longer the one that was fetched.

        This blocks. A server that cannot be asked has not been seen to change.
        """
        return None

    async def aclose(self) -> None:  # noqa: B027
        """Close the connections that `backend` opened."""
