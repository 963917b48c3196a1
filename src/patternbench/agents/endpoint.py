"""Answer an agent's HTTP requests, in Ollama's or OpenAI's form, with metered model calls."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from patternbench.agents.requests import read_request
from patternbench.agents.responses import MODEL, OllamaForm, OpenAIForm, choices_of, embeddings_body
from patternbench.base.threads import on_new_thread
from patternbench.episode.failures import Failure, InvalidOutput, PatternError
from patternbench.episode.own_calls import OwnCalls
from patternbench.episode.replies import plain_json, valid_text
from patternbench.episode.streams import ReplyStream
from patternbench.records.episode import ModelStep, Piece, Request

CHAT = re.compile(r"/(?:api/chat|api/generate|chat/completions)$")
EMBEDDINGS = re.compile(r"/(?:api/embed|embeddings)$")
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
# So that a client which checks its server first finds one.
FIXED = {
    "/api/version": {"version": "0.24.0"},
    "/api/tags": {"models": [{"name": MODEL, "model": MODEL}]},
    "/api/show": {"capabilities": ["completion", "tools"], "model_info": {}, "template": ""},
    "/models": {"object": "list", "data": [{"id": MODEL, "object": "model"}]},
}


class Response(NamedTuple):
    status: int
    content_type: str
    # A stream blocks until its next part has come.
    body: bytes | Iterator[bytes]


class Refusal(NamedTuple):
    status: int
    message: str

    def response(self) -> Response:
        return _json(self.status, {"error": self.message})


Outcome = list[ModelStep] | Refusal


class Endpoint:
    """`seen` gets each request with the step that answered it."""

    def __init__(
        self, calls: OwnCalls, seen: Callable[[Request, ModelStep], None] = lambda *_: None
    ) -> None:
        self._calls, self._seen = calls, seen

    def respond(self, path: str, data: bytes, role: str = "agent") -> Response:
        """Block until the model has replied, or its stream has begun. No failure is raised."""
        if EMBEDDINGS.search(path):
            return self._embed(path, data)
        if not CHAT.search(path):
            known = (body for end, body in FIXED.items() if path.endswith(end))
            if body := next(known, None):
                return _json(200, body)
            cause = f"it asked for {path}, and only chat and embeddings are forwarded"
            return self._refuse(404, PatternError(cause)).response()
        try:
            asked = plain_json(json.loads(data))
            form = OpenAIForm(asked) if path.endswith("completions") else OllamaForm(asked)
            request, ignored = read_request(asked, role)
        except UNREADABLE as error:
            return self._unreadable(error)
        if isinstance(form, OllamaForm) and request.extra.pop("n", None):
            ignored.add("n")  # This form has no place for other choices.
        self._note_ignored(ignored)
        if form.streams:
            return self._stream(request, form)
        outcome = self._chat(request, None)
        return (
            outcome.response() if isinstance(outcome, Refusal) else _json(200, form.whole(outcome))
        )

    def _stream(self, request: Request, form: OllamaForm | OpenAIForm) -> Response:
        events: SimpleQueue[Piece | Future[Outcome]] = SimpleQueue()
        # On its own thread, so that the call is counted even if the agent stops reading.
        chat = on_new_thread(partial(self._chat, request, ReplyStream(events.put)))
        chat.add_done_callback(events.put)
        self._calls.streams.append(chat)

        def parts(event: Piece | Future[Outcome]) -> Iterator[str]:
            while isinstance(event, Piece):
                yield form.piece(event)
                event = events.get()
            end = event.result()
            yield form.error(end.message) if isinstance(end, Refusal) else form.end(end)

        first = events.get()
        if isinstance(first, Future) and isinstance(outcome := first.result(), Refusal):
            return outcome.response()
        return Response(200, form.stream_type, map(str.encode, parts(first)))

    def _chat(self, request: Request, stream: ReplyStream | None) -> Outcome:
        """Make one call, and more where the server gives fewer choices than were asked for."""
        single = {name: value for name, value in request.extra.items() if name != "n"}
        try:
            steps = [self._calls.model(request, stream).result()]
            while not steps[-1].error and len(choices_of(steps)) < request.extra.get("n", 1):
                again = request.model_copy(update={"extra": single})
                steps.append(self._calls.model(again).result())
            self._seen(request, steps[0])
        except (Failure, CancelledError) as error:
            return self._refuse(400, error)
        if steps[-1].error:
            cause = f"error parsing tool call: {steps[-1].content}"
            return self._refuse(500, InvalidOutput(cause, "bad_tool_call"))
        self._note_ignored(_without_effect(request, steps[0]))
        self._calls.failure = None
        return steps

    def _embed(self, path: str, data: bytes) -> Response:
        try:
            asked = json.loads(valid_text(json.dumps(json.loads(data), ensure_ascii=False)))
            if not isinstance(asked.get("model"), str):
                raise ValueError("it names no embedding model")
        except UNREADABLE as error:
            return self._unreadable(error)
        request = {name: value for name, value in asked.items() if name != "encoding_format"}
        try:
            reply = self._calls.embed(request).result()
        except (Failure, CancelledError) as error:
            return self._refuse(400, error).response()
        self._calls.failure = None
        return _json(200, embeddings_body(path, asked, reply))

    def _note_ignored(self, names: Iterable[str]) -> None:
        setup = self._calls.meter.own_setup
        setup.ignored = sorted({*setup.ignored, *names})

    def _unreadable(self, error: Exception) -> Response:
        failure = PatternError(f"its request cannot be forwarded: {error}")
        return self._refuse(400, failure).response()

    def _refuse(self, status: int, error: Failure | CancelledError) -> Refusal:
        self._calls.failure = failure = error if isinstance(error, Failure) else None
        return Refusal(status, str(failure or "the episode is over"))


def _without_effect(request: Request, step: ModelStep) -> set[str]:
    """Name the fields that the server does not take, or that its reply shows it to have ignored."""
    extra, is_whole = request.extra, step.done_reason != "length"
    choice = extra.get("tool_choice")
    is_forced = choice == "required" or (isinstance(choice, dict) and "function" in choice)
    shown = {
        "tool_choice": choice == "none" if step.calls else is_forced and is_whole,
        "parallel_tool_calls": extra.get("parallel_tool_calls") is False and len(step.calls) > 1,
        "logprobs": extra.get("logprobs") and step.content and not step.logprobs,
    }
    return {*step.ignored, *filter(shown.get, shown)} - {"n"}


def _json(status: int, body: object) -> Response:
    return Response(status, "application/json", json.dumps(body).encode())
