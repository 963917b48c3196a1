"""Keep an arm's models loaded on one server, off the clock, and send each role to its model."""

import asyncio
from collections.abc import Awaitable

from patternbench.base.threads import in_thread
from patternbench.episode.model import Backend
from patternbench.errors import ConditionsChanged
from patternbench.executors.prefixes import Prefixes
from patternbench.job import Job
from patternbench.records.episode import Arm, EpisodeKey, Reply, Request
from patternbench.records.events import Emit, Loaded, Notice
from patternbench.records.manifest import ModelCapabilities
from patternbench.servers import ModelServer
from patternbench.servers.checkup import adapted_backend
from patternbench.servers.throughput import best_concurrency


class LoadedModels:
    def __init__(self, server: ModelServer, job: Job) -> None:
        self.server, self._job, self._options = server, job, job.settings.options
        self._in_memory: dict[str, None] = {}
        # The models that were loaded last, with their context size.
        self._loaded: tuple[list[str], int] | None = None
        # Those that turned out not to fit together.
        self._swapping: list[list[str]] = []
        self._loading = asyncio.Lock()
        self._prefixes = Prefixes(server.keeps_prompts)

    async def load(self, arm: Arm, emit: Emit, pinned: bool = False) -> None:
        """Load the arm's models unless they were loaded last. If `pinned`, refuse other ones."""
        models = self._job.models_for(arm.model, arm.pattern)
        options = self._job.options_for(arm.pattern)
        async with self._loading:
            if self._loaded == (models, options.num_ctx):
                return
            self._in_memory |= dict.fromkeys(models)
            self._prefixes.begin(None)
            loaded = await self.server.load(models, options)
            if pinned and (change := await self.changed(arm)):
                raise ConditionsChanged(change)
            for model, info in loaded.items():
                if options.num_ctx == self._options.num_ctx:  # The manifest has the run's size.
                    emit(Loaded(model, info))
                if warning := self.server.gpu_warning(model, info):
                    emit(Notice(warning))
            self._loaded = models, options.num_ctx
            resident = [bool(info.context_size) for info in loaded.values()]
            if any(resident) and not all(resident) and models not in self._swapping:
                self._swapping.append(models)
                cost = "latency will include loading them in turn"
                emit(Notice(f"{' and '.join(models)} do not fit in memory together, so {cost}."))

    async def best_concurrency(self, arm: Arm, emit: Emit) -> int:
        job = self._job
        local = (name for name, pattern in job.patterns.items() if not pattern.remote)
        needs = {
            (*job.models_for(arm.model, name), job.options_for(name).num_ctx) for name in local
        }
        await self.load(arm, emit)
        # Such episodes would unload each other's models.
        if len(needs) > 1 or self.swaps(arm):
            return 1
        self._prefixes.begin(None)
        return await best_concurrency(self.backend(arm))

    def begin_episode(self, key: EpisodeKey, concurrency: int) -> bool:
        """Say whether its prompts are to be warmed. Loading models in turn is the arm's cost."""
        warms = concurrency == 1 and not self.swaps(key.arm)
        stretch = key.arm, key.suite, self._job.format_of(key.suite, key.task)
        self._prefixes.begin(stretch if warms else None)
        return warms

    async def warm(self, key: EpisodeKey, request: Request, is_first: bool) -> bool:
        pattern, send = self._job.patterns[key.pattern], self.backend(key.arm)
        if pattern.similar_examples:  # They change with the task, so reading them is timed.
            fixed = [message for message in request.messages if message.role == "system"]
            request = request.model_copy(update={"messages": fixed})
        return await self._prefixes.warm(key, pattern.code.is_builtin, send, request, is_first)

    def forget(self) -> None:
        """Make the next `load` ask the server again, since it may have restarted."""
        self._loaded = None

    async def unload(self) -> None:
        used, self._in_memory, self._loaded = self._in_memory, {}, None
        for model in used:
            await self.server.unload(model)

    def swaps(self, arm: Arm) -> bool:
        return self._job.models_for(arm.model, arm.pattern) in self._swapping

    async def changed(self, arm: Arm) -> str | None:
        models = self._job.models_for(arm.model, arm.pattern)
        return await in_thread(lambda: self.server.changed(models))

    def backend(self, arm: Arm) -> Backend:
        def send(request: Request, seed: int) -> Awaitable[Reply]:
            model = self._job.model_of(arm, request.role)
            found = self.server.checkups.get(model, ModelCapabilities())
            options = self._options.model_copy(update=request.options)
            backend = adapted_backend(self.server.backend(model, options), found, options)
            return backend(request, seed)

        return send

    async def responds(self, arm: Arm, role: str) -> bool:
        options = self._job.options_for(arm.pattern)
        return await self.server.probe(self._job.model_of(arm, role), options)
