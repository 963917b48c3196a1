"""Pass a reply's pieces on as they arrive: to `agent()`'s caller, or to an own agent."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from uuid import uuid4

from patternbench.records.episode import THINKING_OPENS, ModelStep, Piece, Request

# No mark of thinking is longer.
MARK_CHARS = 20
_listeners: dict[str, Callable[[Piece | None], None]] = {}


@contextmanager
def streamed(request: Request, listener: Callable[[Piece | None], None]) -> Iterator[Request]:
    """Yield the request as one whose pieces go to `listener`. None says that a try begins."""
    _listeners[stream_id := uuid4().hex] = listener
    try:
        yield request.model_copy(update={"stream_id": stream_id})
    finally:
        del _listeners[stream_id]


def deliver(stream_id: str, piece: Piece | None) -> None:
    if listener := _listeners.get(stream_id):
        listener(piece)


class ReplyStream:
    """What an own agent is sent of a reply, kept so that a replay can give it the same text."""

    def __init__(self, send: Callable[[Piece], None]) -> None:
        self._send = send
        # What the server has said in its latest try, and what the agent has been given.
        self._got = self._sent = Piece()

    def add(self, piece: Piece | None) -> None:
        content, thinking = self._got
        self._got = Piece(content + piece.content, thinking + piece.thinking) if piece else Piece()
        is_held = not self._sent.content and _may_be_thinking(self._got.content)
        ready = self._got._replace(content="") if is_held else self._got
        if (new := self._unsent(ready)) and any(new):
            self._sent = ready
            self._send(new)

    def finish(self, step: ModelStep) -> bool:
        """Send the rest, which in a replay is all. Return False if a retry said something else."""
        said = Piece(step.content, step.thinking)
        wholes = (
            [step.streamed] if step.streamed else [self._sent] if step.error else [said, self._got]
        )
        for whole in wholes:
            if rest := self._unsent(whole):
                step.streamed = whole if any(whole) and whole != said else None
                for word in _words(rest.thinking):
                    self._send(Piece(thinking=word))
                for word in _words(rest.content):
                    self._send(Piece(word))
                return True
        return False

    def _unsent(self, whole: Piece) -> Piece | None:
        """Return what the agent lacks of this, or None if it has been given something else."""
        if not all(map(str.startswith, whole, self._sent)):
            return None
        return Piece(*map(str.removeprefix, whole, self._sent))


def _may_be_thinking(content: str) -> bool:
    """Say whether a reply may open with thinking, which is taken out of it once it is whole."""
    start = content.lstrip()
    if len(start) < MARK_CHARS:
        return start[:1] in ("", "<", "[")
    return bool(re.match(THINKING_OPENS, start))


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text)
