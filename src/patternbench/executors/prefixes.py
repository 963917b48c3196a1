"""Have the server read an arm's fixed prompts off the clock, so that no episode is timed cold."""

import asyncio
from itertools import takewhile

from patternbench.base.source import fingerprint
from patternbench.episode.examples import AFTER
from patternbench.episode.model import WARM_UP, Backend
from patternbench.records.episode import EpisodeKey, Request
from patternbench.servers import chat


def warm_up_for(request: Request) -> Request | None:
    """Return a short request that begins as this one does: system prompt, tools and examples."""
    messages = request.messages
    ends = (n for n, m in enumerate(messages) if m.role == "user" and m.content.startswith(AFTER))
    fixed = messages[: next(ends, 0)] or list(takewhile(lambda m: m.role == "system", messages))
    if not (fixed or request.tools):
        return None
    options = {name: value for name, value in request.options.items() if name != "num_predict"}
    return Request(
        role=request.role,
        messages=[*fixed, *WARM_UP.messages],
        tools=request.tools,
        max_tokens=WARM_UP.max_tokens,
        options=options,
        thoughts_as_text=request.thoughts_as_text,
    )


class Prefixes:
    """Tracks what one server has read in the present stretch of one arm's episodes.

    Unless it `keeps_prompts`, roles evict each other. A deployed agent would pay for that, so
    only an episode's first role is then warmed.
    """

    def __init__(self, keeps_prompts: bool) -> None:
        self._keeps_prompts = keeps_prompts
        self._stretch: object = None
        self._roles: set[str] = set()
        self._warm: set[str] = set()
        # By the hash of its messages, the first task on which each prefix was seen.
        self._first_seen: dict[str, tuple[str, str]] = {}

    def begin(self, stretch: object) -> None:
        """Start an episode. Those with an equal `stretch` have the same fixed prompts."""
        if stretch != self._stretch:
            self._stretch, self._roles, self._warm = stretch, set(), set()

    async def warm(
        self, key: EpisodeKey, is_builtin: bool, send: Backend, request: Request, is_first: bool
    ) -> bool:
        """Prepare for a role's first call in an episode. Return False if that call will be cold."""
        if not (is_first or self._keeps_prompts):
            self._warm.clear()
            return True
        was_called = request.role in self._roles
        self._roles.add(request.role)
        if not (warm_up := warm_up_for(request)) or (prefix := warm_up.hash()) in self._warm:
            return True
        self._warm.add(prefix)
        # A user's system prompt may hold what was retrieved for this task, which must be timed.
        task = key.suite, key.task
        text = fingerprint(list(map(str, warm_up.messages)))
        if self._first_seen.setdefault(text, task) == task and not is_builtin:
            return was_called
        try:
            async with asyncio.timeout(chat.PROBE_TIMEOUT_S):
                reply = await chat.with_retries(send, warm_up)
        except TimeoutError:
            return False
        return reply.error not in ("unavailable", "refused")
