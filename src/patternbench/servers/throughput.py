"""Find how many requests at once pay on a server, by timing it."""

import asyncio
import time
from itertools import count

from patternbench.base.threads import together
from patternbench.episode.model import Backend
from patternbench.records.episode import Message, Request

# Each episode is a process, with the user's imports in its memory.
MOST_AT_ONCE = 16
# Twice the requests must give this many times the tokens a second.
LEAST_GAIN = 1.3
LEAST_S, MOST_S = 0.5, 120
# Like an agent's step, it has about two new tokens to read for each that it writes.
PROMPT = (
    "{0} is where you begin. Count upward from {0} in steps of one, and put a comma and a space "
    "after each number. Write nothing but the numbers, and do not stop before you are told to."
)
REPLY_TOKENS = 24


async def best_concurrency(backend: Backend) -> int:
    """Double the requests at once for as long as that pays. The model must be loaded."""
    numbers = count(101)

    async def rate(at_once: int) -> float:
        """Return the tokens a second, or 0 if any request fails."""
        tokens: list[int] = []
        began = time.perf_counter()

        async def keep_busy() -> None:
            while all(tokens) and time.perf_counter() - began < LEAST_S:
                message = Message(role="user", content=PROMPT.format(next(numbers)))
                request = Request(role="throughput", messages=[message], max_tokens=REPLY_TOKENS)
                reply = await backend(request, 0)
                tokens.append(0 if reply.error else reply.output_tokens or REPLY_TOKENS)

        try:
            async with asyncio.timeout(MOST_S):
                await together(keep_busy() for _ in range(at_once))
        except TimeoutError:
            return 0
        return sum(tokens) / (time.perf_counter() - began) if all(tokens) else 0

    best, so_far = 1, await rate(1)
    while so_far and best < MOST_AT_ONCE and (more := await rate(2 * best)) >= LEAST_GAIN * so_far:
        best, so_far = 2 * best, more
    return best
