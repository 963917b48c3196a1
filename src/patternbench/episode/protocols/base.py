from abc import ABC, abstractmethod
from collections.abc import Sequence

from patternbench.episode.backend import Request
from patternbench.episode.schemas import ToolSpec, describe_tools
from patternbench.records.episode import Call, Message, Reply


class Protocol(ABC):
    # Whether the model is expected to write a thought before each call.
    thinks_aloud = True

    @abstractmethod
    def encode(self, request: Request, tools: Sequence[ToolSpec]) -> Request:
        """Put a conversation and its tools into the form that goes on the wire."""

    @abstractmethod
    def decode(self, reply: Reply, tools: Sequence[ToolSpec]) -> Message:
        """Read a reply as a thought with calls, or as an answer. Raises InvalidOutput."""


class PromptedProtocol(Protocol):
    """A protocol that is taught in the prompt, and needs nothing of the model's template."""

    rules: str

    @abstractmethod
    def write_call(self, thought: str, call: Call) -> str: ...

    @abstractmethod
    def write_answer(self, answer: str) -> str: ...

    def encode(self, request: Request, tools: Sequence[ToolSpec]) -> Request:
        messages = [self._spell_out(message, bool(tools)) for message in request.messages]
        if tools:
            messages = with_system(messages, f"Tools:\n{describe_tools(tools)}\n\n{self.rules}")
        return request.model_copy(update={"messages": messages})

    def _spell_out(self, message: Message, has_tools: bool) -> Message:
        if message.role == "tool":
            return Message(role="user", content=f"Observation: {message.content}")
        if message.calls:
            calls = (self.write_call(message.content, call) for call in message.calls)
            return Message(role="assistant", content="\n".join(calls))
        if message.role == "assistant" and has_tools:
            return Message(role="assistant", content=self.write_answer(message.content))
        return message


def with_system(messages: list[Message], text: str) -> list[Message]:
    """Add fixed text to the system message, where the prefix cache keeps it."""
    if messages and messages[0].role == "system":
        text, messages = f"{messages[0].content}\n\n{text}", messages[1:]
    return [Message(role="system", content=text), *messages]
