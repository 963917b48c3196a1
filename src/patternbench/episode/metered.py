"""A session as LangChain sees it: a chat model and tools, sync or async, on any thread."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal
from uuid import uuid4

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_json_schema
from pydantic import BaseModel, Field, InstanceOf

from patternbench.episode.backend import Request
from patternbench.episode.schemas import ToolSpec
from patternbench.episode.session import Session
from patternbench.episode.structured import read_object, read_shape, schema_of
from patternbench.records.episode import Call, Message, Reply

ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "assistant": "assistant",
    "tool": "tool",
}


class MeteredTool(BaseTool):
    session: InstanceOf[Session] = Field(exclude=True, repr=False)
    spec: ToolSpec

    @classmethod
    def of(cls, session: Session, spec: ToolSpec) -> "MeteredTool":
        # Given a plain schema, LangChain checks nothing, so bad arguments reach the meter.
        return cls(
            name=spec.name,
            description=spec.description,
            args_schema=spec.parameters,
            session=session,
            spec=spec,
        )

    def _submit(self, arguments: dict[str, Any]) -> Future[str]:
        call = Call(tool=self.name, arguments=arguments)
        return self.session.bridge.submit(lambda: self.session.toolbox.call(call))

    def _named(self, values: tuple[Any, ...], arguments: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.spec.arguments, values, strict=False)) | arguments

    def _run(self, /, *values: Any, **arguments: Any) -> str:
        return self._submit(self._named(values, arguments)).result()

    async def _arun(self, /, *values: Any, **arguments: Any) -> str:
        return await asyncio.wrap_future(self._submit(self._named(values, arguments)))


class MeteredModel(BaseChatModel):
    session: InstanceOf[Session] = Field(exclude=True, repr=False)
    role: str
    temperature: float | None = None
    specs: Sequence[ToolSpec] = ()
    must_call: bool = False

    @property
    def _llm_type(self) -> str:
        return "patternbench"

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        specs = specs_of(tools)
        # Ollama ignores `tool_choice`, so a reply without the call gets a repair instead.
        specs = [spec for spec in specs if spec.name == tool_choice] or specs
        must_call = bool(tool_choice) and tool_choice not in ("auto", "none")
        bound = self.model_copy(update={"specs": specs, "must_call": must_call})
        return bound.bind(**kwargs) if kwargs else bound

    def with_structured_output(
        self, schema: dict[str, Any] | type, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, dict[str, Any] | BaseModel]:
        shape = schema if isinstance(schema, type) and issubclass(schema, BaseModel) else None
        read: Callable[[str], Any] = partial(read_shape, shape) if shape else read_object
        if shape:
            schema = schema_of(shape)
        elif not isinstance(schema, dict):
            schema = convert_to_json_schema(schema)

        def ask(prompt: LanguageModelInput) -> Any:
            request = self.request(prompt, format=schema)
            work = self.session.bridge.submit(lambda: self.session.structured(request, read))
            parsed, reply = work.result()
            raw = {"raw": AIMessage(reply.content), "parsed": parsed, "parsing_error": None}
            return raw if include_raw else parsed

        return RunnableLambda(ask)

    def request(self, prompt: LanguageModelInput, **bound: Any) -> Request:
        """`bound` is what a pattern may set for one call. Nothing else is silently dropped."""
        for hint in ("strict", "parallel_tool_calls"):
            bound.pop(hint, None)
        if refused := bound.keys() - {"stop", "temperature", "format"}:
            raise TypeError(
                f"episode.model takes stop, temperature and format, but not {', '.join(refused)}"
            )
        shape = {"type": "object"} if bound.get("format") == "json" else bound.get("format")
        if shape and self.specs:
            raise TypeError("Ollama makes no tool calls when a format is set")
        return Request(
            role=self.role,
            messages=[self._plain(m) for m in self._convert_input(prompt).to_messages()],
            format=shape,
            stop=bound.get("stop") or [],
            temperature=bound.get("temperature", self.temperature),
        )

    def _plain(self, message: BaseMessage) -> Message:
        role = ROLES.get(getattr(message, "role", message.type), "user")
        asked = message.tool_calls if isinstance(message, AIMessage) else []
        calls = [Call(tool=call["name"], arguments=call["args"]) for call in asked]
        silent = calls and message.name == "example" and not self.session.protocol.thinks_aloud
        return Message(role=role, content="" if silent else str(message.text), calls=calls)

    def _submit(self, messages: list[BaseMessage], **bound: Any) -> Future[tuple[Message, Reply]]:
        request, session = self.request(messages, **bound), self.session
        return session.bridge.submit(lambda: session.chat(request, self.specs, self.must_call))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: object = None,
        **kwargs: Any,
    ) -> ChatResult:
        return _result(*self._submit(messages, stop=stop, **kwargs).result())

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: object = None,
        **kwargs: Any,
    ) -> ChatResult:
        return _result(*await asyncio.wrap_future(self._submit(messages, stop=stop, **kwargs)))


def _result(message: Message, reply: Reply) -> ChatResult:
    calls = [{"name": c.tool, "args": c.arguments, "id": uuid4().hex} for c in message.calls]
    answer = AIMessage(message.content, tool_calls=calls)
    if reply.input_tokens and reply.output_tokens:
        answer.usage_metadata = UsageMetadata(
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            total_tokens=reply.input_tokens + reply.output_tokens,
        )
    return ChatResult(generations=[ChatGeneration(message=answer)])


def specs_of(tools: Sequence[Any]) -> list[ToolSpec]:
    return [tool.spec if isinstance(tool, MeteredTool) else ToolSpec.of(tool) for tool in tools]
