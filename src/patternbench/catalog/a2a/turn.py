"""What an agent has said in one turn, read as an answer or a failure, and a cost."""

import json
from collections.abc import Sequence
from typing import Any

from a2a.helpers import get_data_parts, get_text_parts
from a2a.types import Artifact, Message, Part, StreamResponse, Task, TaskState
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]

from patternbench.catalog.a2a.conventions import EPISODE, USAGE
from patternbench.episode.failures import Failure, InvalidOutput, PatternError, ServerError
from patternbench.records.episode import Usage

MAX_ANSWER_CHARS = 100_000
QUOTED_CHARS = 500
MAX_COUNT = 10**12


class Turn:
    def __init__(self, earlier: Task) -> None:
        """`earlier` is the task that this turn continues, or an empty one."""
        self._earlier, self.task = earlier, Task()
        self.task.CopyFrom(earlier)
        self._message: Message | None = None
        self._under_way = not earlier.id

    def hear(self, event: StreamResponse) -> None:
        if event.HasField("message"):
            self._message = event.message
        elif event.HasField("task"):
            known, self.task = self.task, event.task
            if not self.task.artifacts:
                self.task.artifacts.extend(known.artifacts)
        elif event.HasField("status_update"):
            status = event.status_update
            self.task.id, self.task.context_id = status.task_id, status.context_id
            self.task.status.CopyFrom(status.status)
            self.task.metadata.MergeFrom(status.metadata)
        elif event.HasField("artifact_update"):
            self._add(event.artifact_update.artifact, event.artifact_update.append)
        self._under_way |= not self.asks

    def _add(self, artifact: Artifact, append: bool) -> None:
        known = [a for a in self.task.artifacts if a.artifact_id == artifact.artifact_id]
        if not known:
            self.task.artifacts.append(artifact)
        elif append:
            known[0].parts.extend(artifact.parts)
        else:
            known[0].CopyFrom(artifact)

    @property
    def context_id(self) -> str:
        return (self._message.context_id if self._message else "") or self.task.context_id

    @property
    def asks(self) -> bool:
        return self.task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED

    @property
    def settled(self) -> bool:
        if self._message:
            return True
        now, then = self.task.status, self._earlier.status
        # A continued task may at first still show the question that this turn answers.
        as_before = now == then or (now.timestamp == then.timestamp and not now.message.parts)
        if self.asks and as_before and not self._under_way:
            return False
        return now.state in TERMINAL_TASK_STATES | INTERRUPTED_TASK_STATES

    def answer(self) -> str:
        said = _text((self._message or self.task.status.message).parts, "\n")
        # An artifact's parts are the chunks in which it was streamed.
        new = (a for a in self.task.artifacts if a not in self._earlier.artifacts)
        made = "\n".join(filter(None, (_text(artifact.parts, "") for artifact in new)))
        if self._message or self.asks:
            answer = said or made
        elif self.task.status.state == TaskState.TASK_STATE_COMPLETED:
            answer = made or said
        else:
            raise self._failure(said[:QUOTED_CHARS] or "it gave no reason")
        if not answer.strip():
            raise InvalidOutput("the agent's reply had no text or data", "empty")
        if len(answer) > MAX_ANSWER_CHARS:
            raise InvalidOutput(f"the answer had over {MAX_ANSWER_CHARS:,} characters", "too_long")
        return answer

    def _failure(self, reason: str) -> Failure:
        state = TaskState.Name(self.task.status.state).removeprefix("TASK_STATE_").lower()
        message, served = f"the agent's task ended as {state}: {reason}", _entry(self.task, EPISODE)
        if served.get("outcome") == ServerError.outcome:
            return ServerError(message, "unavailable")
        for kind in Failure.__subclasses__():
            if served.get("outcome") == kind.outcome:
                return kind(message, str(served.get("failure") or state))
        return PatternError(message, state)

    def usage(self) -> Usage:
        """Each count on its own. No tokens at all is a placeholder, and not a measurement."""
        now = _entry(self._message or self.task, USAGE)
        then = {} if self._message else _entry(self._earlier, USAGE)
        counts = {}
        for name in Usage.model_fields if now != then else ():
            total, before = now.get(name), then.get(name, 0)
            if _is_count(total) and _is_count(before):
                spent = int(now[name] - before)
                counts[name] = spent if spent >= (1 if name.endswith("tokens") else 0) else None
        return Usage(**counts)


def _is_count(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < MAX_COUNT and value == int(value)


def _entry(holder: Task | Message, key: str) -> dict[str, Any]:
    entry = MessageToDict(holder.metadata).get(key)
    return entry if isinstance(entry, dict) else {}


def _text(parts: Sequence[Part], joint: str) -> str:
    data = (json.dumps(_whole(value), ensure_ascii=False) for value in get_data_parts(parts))
    return joint.join(get_text_parts(parts)) or "\n".join(data)


def _whole(value: Any) -> Any:
    """Protobuf makes every number a float, and an exact grader would fail 42.0."""
    if isinstance(value, dict):
        return {key: _whole(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
