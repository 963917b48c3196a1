"""One line of `episodes.jsonl`."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_serializer,
)

from patternbench.base.source import fingerprint

SCHEMA = 1
# Counts changes to how requests are built and replies read. Runs that differ in it are not pooled.
REVISION = 4
# The marks around the thinking of Qwen, DeepSeek, Magistral, Gemma and gpt-oss.
THINKING_OPENS = r"<think(?:ing)?>|\[THINK]|<\|channel>thought|<\|channel\|>analysis"
THINKING_CLOSES = r"</think(?:ing)?>|\[/THINK]|<channel\|>|<\|channel\|>final<\|message\|>"
# The model and the protocol of an agent that runs elsewhere.
EXTERNAL, A2A = "external", "a2a"

# The start of a flag that names a model which an agent called elsewhere than on the run's server.
OWN_MODEL = "own_model:"
# The flag of an episode that used a value which only a worked example had.
COPIED_EXAMPLE = "copied_example"
# The start of a flag that names what stopped a pattern, whose answer then came from a last call.
STUCK = "stuck:"
LAST_CALL_ROLE = "last-call"
# The flag of an episode whose arm's fixed prompts the server may not have read before.
COLD = "cold"
# The flag of an episode that timed out beside others, and so was run again alone.
RERUN_ALONE = "rerun_alone"
# Graders that give no verdict when an episode ends: a model's, which comes later, and nobody's.
JUDGE, UNGRADED = "judge", "none"
# Fields of a request that do not shape its reply, and may hold a new id each time.
LABELS = ("user", "metadata", "prompt_cache_key", "safety_identifier")

Outcome = Literal[
    "answered",
    "budget_exceeded",
    "timeout",
    "context_overflow",
    "invalid_output",
    "pattern_error",
    "server_error",
    "unrecorded",
    "grader_error",
]
# Outcomes of an episode that was cut short from outside, so that nothing of it is measured.
LOST = ("server_error", "unrecorded")
ReplyError = Literal[
    "context_overflow", "repetition", "bad_tool_call", "unavailable", "refused", "abandoned"
]
ToolError = Literal["unknown_tool", "bad_arguments", "tool_error", "declined", "abandoned"]


def unless_set(default: Any) -> Any:
    """Declare a field that is stored only where it applies."""
    return Field(default, exclude_if=lambda value: value == default)


def _zoned_time(text: str) -> str:
    if not datetime.fromisoformat(text).tzinfo:
        raise ValueError("the time has no zone")
    return text


class Arm(NamedTuple):
    pattern: str
    model: str
    protocol: str

    def __str__(self) -> str:
        return " · ".join(self)


class EpisodeKey(NamedTuple):
    suite: str
    task: str
    pattern: str
    model: str
    protocol: str
    repeat: int

    @property
    def arm(self) -> Arm:
        return Arm(self.pattern, self.model, self.protocol)


class Call(BaseModel):
    """A request for a tool."""

    model_config = ConfigDict(extra="forbid")

    tool: str
    arguments: dict[str, Any] = {}

    def __str__(self) -> str:
        shown = (
            f"{name}={json.dumps(value, ensure_ascii=False, default=str)}"
            for name, value in self.arguments.items()
        )
        return f"{self.tool}({', '.join(shown)})"


class Message(BaseModel):
    """One message of a prompt, as the server got it."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    calls: list[Call] = []
    # What the model thought before these calls.
    thinking: str = unless_set("")

    def __str__(self) -> str:
        return "\n".join([f"[{self.role}] {self.content}", *map(str, self.calls)])


class Request(BaseModel):
    """One model call. A step stores its messages and its hash."""

    role: str
    messages: list[Message]
    tools: list[dict[str, Any]] = []
    format: dict[str, Any] | None = None
    stop: list[str] = []
    # None means the run's own temperature.
    temperature: float | None = None
    # For the harness's short calls, and a suite's long replies. None means the run's `num_predict`.
    max_tokens: int | None = None
    # Options of this arm's own, which override the run's.
    options: dict[str, Any] = {}
    # Whether thoughts were asked for as text beside native calls, which not every template shows.
    # None if the native protocol did not make this request.
    thoughts_as_text: bool | None = Field(None, exclude=True)
    # Asks for the prompt as the template renders it. A server that cannot do that just replies.
    render_only: bool = Field(False, exclude=True)
    # An own agent's other fields, as it sent them. Ollama's are under `options`.
    extra: dict[str, Any] = {}
    # Where a listener waits for the reply's pieces.
    stream_id: str | None = Field(None, exclude=True)

    @property
    def extra_names(self) -> list[str]:
        return sorted({*self.extra, *self.extra.get("options", {})} - {"options"})

    def hash(self) -> str:
        extra = {name: value for name, value in self.extra.items() if name not in LABELS}
        asked = self.model_copy(update={"extra": extra})
        return fingerprint(asked.model_dump(exclude_defaults=True))


class Piece(NamedTuple):
    """A part of a reply, as it arrives."""

    content: str = ""
    thinking: str = ""


class Reply(BaseModel):
    """What the server said to one request."""

    content: str = ""
    thinking: str = ""
    calls: list[Call] = []
    # Why the server stopped. `length` means that the reply was cut off.
    done_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    # The server's own times. Prefill leaves out the cached prefix.
    load_s: float | None = None
    prefill_s: float | None = None
    decode_s: float | None = None
    # Why there was no reply. `content` then holds the server's words, if it had any.
    error: ReplyError | None = None
    # The HTTP status of that error.
    status: int | None = unless_set(None)
    # How long the server asked to be left alone.
    retry_after_s: float | None = unless_set(None)
    # Whether the server reported only part of the tokens that it generated.
    undercounted: bool = unless_set(False)
    # How often the request was sent again, and whether the model had to be loaded again.
    retries: int = unless_set(0)
    reloaded: bool = unless_set(False)
    # The time that those took, which is left out of all other times.
    excluded_s: float = unless_set(0.0)
    # What an own agent's `logprobs` and `n` gave. The counts above cover every choice.
    logprobs: list[dict[str, Any]] = unless_set([])
    other_choices: list["Reply"] = unless_set([])
    # Those of its fields that this server does not take.
    ignored: list[str] = unless_set([])
    # What was streamed to it, where that is not `content` and `thinking`.
    streamed: Piece | None = unless_set(None)


class Embeddings(BaseModel):
    """What the server said to a request for embeddings."""

    # Each is base64 of little-endian 32-bit floats, as in OpenAI's API.
    vectors: list[str] = unless_set([])
    tokens: PositiveInt | None = None
    load_s: float = unless_set(0.0)
    # Why there are none, with the server's words.
    error: ReplyError | Literal["no_model"] | None = unless_set(None)
    content: str = unless_set("")
    retry_after_s: float | None = unless_set(None)


class EmbeddingCall(Embeddings):
    """Its `vectors` are left out if the last call with this `request` had the same."""

    model: str
    # A hash, since the texts may be a whole corpus.
    request: str
    start_s: float
    duration_s: float = 0.0
    retries: int = unless_set(0)
    # Whether they are left out because the episode had stored too many. It cannot be replayed.
    too_many: bool = unless_set(False)


def split_thinking(text: str) -> tuple[str, str]:
    """Return the thinking that a server left in a reply's text, and the rest."""
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(text), dict):
            return "", text  # Any mark is inside one of its strings.
    thoughts = []

    def take(block: re.Match[str]) -> str:
        # An opening mark with no end is a cut-off thought only at the start.
        if not block[2] and text[: block.start()].strip():
            return block[0]
        thoughts.append(block[1])
        return ""

    rest = re.sub(rf"(?s)(?:{THINKING_OPENS})(.*?)(?:({THINKING_CLOSES})|\Z)", take, text)
    # A template that opens the thinking itself leaves only the closing mark.
    *unopened, rest = re.split(THINKING_CLOSES, rest)
    thoughts = [*unopened, *thoughts]
    return ("\n".join(thoughts).strip(), rest.strip()) if thoughts else ("", text)


class _Step(BaseModel):
    kind: str
    role: str
    turn: int = 1
    attempt: int = 1
    # Seconds from the episode's start.
    start_s: float = 0.0
    duration_s: float = 0.0


class ModelStep(Reply, _Step):
    kind: Literal["model"] = "model"
    # Why the reply was of no use, as the model was told.
    rejected: str | None = None
    # Hash of the whole request: prompt, tool schemas, reply format, stops and temperature.
    request: str = ""
    # The prompt is the first `prompt_kept` messages of this role's last prompt, then `prompt`.
    prompt_kept: int = 0
    prompt: list[Message] = []
    # The limit on the reply, where it was not the arm's `num_predict`.
    max_tokens: int | None = unless_set(None)

    @property
    def waiting_s(self) -> float:
        """The time that the server did not spend on this call: its queue, and the network."""
        worked = [self.load_s, self.prefill_s, self.decode_s]
        return max(0, self.duration_s - sum(filter(None, worked))) if any(worked) else 0


class ToolStep(_Step):
    kind: Literal["tool"] = "tool"
    role: str = "tool"
    tool: str
    arguments: dict[str, Any] = {}
    # The observation, as the model saw it.
    content: str = ""
    error: ToolError | None = None

    def makes(self, call: Call) -> bool:
        """Say whether this is that call, apart from case, spaces and further arguments."""
        return call.tool == self.tool and all(
            (given := self.arguments.get(name)) == value or _folded(given) == _folded(value)
            for name, value in call.arguments.items()
        )


def _folded(value: object) -> str:
    return "".join(unicodedata.normalize("NFKC", str(value)).casefold().split())


class ApprovalStep(_Step):
    """A request for a person's approval, and the answer that it got."""

    kind: Literal["approval"] = "approval"
    role: str = "approval"
    # The call that waited, or `interrupt` with its value.
    tool: str
    arguments: dict[str, Any] = {}
    content: str = ""
    approved: bool = False
    error: Literal["abandoned"] | None = None


class OutputStep(_Step):
    """What the model's code printed, as the model saw it. It marks the moment the code ended."""

    kind: Literal["output"] = "output"
    role: str = "output"
    content: str = ""
    error: Literal["code_error", "abandoned"] | None = None


Step = Annotated[ModelStep | ToolStep | ApprovalStep | OutputStep, Field(discriminator="kind")]


def prompts(steps: Iterable[Step]) -> Iterator[list[Message]]:
    """Yield the whole prompt of each model step."""
    last: dict[str, list[Message]] = {}
    for step in steps:
        if isinstance(step, ModelStep):
            last[step.role] = last.get(step.role, [])[: step.prompt_kept] + step.prompt
            yield last[step.role]


class Usage(BaseModel):
    """What an agent that runs elsewhere reports. None is unknown."""

    model_calls: NonNegativeInt | None = None
    tool_calls: NonNegativeInt | None = None
    input_tokens: PositiveInt | None = None
    output_tokens: PositiveInt | None = None


class Attempt(BaseModel):
    """An answer that a pattern completed and might yet replace."""

    turn: int
    attempt: int
    answer: str
    # The pattern's own verdict; None when it gave none.
    accepted: bool | None = None
    # The grader's verdict on the text, for attempts of the last turn. Patterns never see it.
    correct: bool | None = None
    # What the episode had spent when the answer was proposed.
    tokens: int | None = None
    elapsed_s: float | None = None


class OwnSetup(BaseModel):
    """What an episode had in place of the run's options, model, prompt and tools."""

    options: dict[str, Any] = unless_set({})
    # Other fields that its agent sent, and those that the run or the server did not apply.
    passed_on: list[str] = unless_set([])
    ignored: list[str] = unless_set([])
    embedding_models: list[str] = unless_set([])
    own_prompt: bool = unless_set(False)
    # Tools that the suite lacks, and the suite's tools that were not offered.
    extra_tools: list[str] = unless_set([])
    missing_tools: list[str] = unless_set([])
    # For a program: whether its tool calls are those that its model asked for, or are unknown.
    tool_calls: Literal["metered", "requested", "unknown"] = unless_set("metered")


class QueryResult(BaseModel):
    """How the result of an agent's query compares with that of the task's `answer_sql`."""

    query: str
    # `wider` has the same rows with further columns. A query that fails is `other`.
    match: Literal["same", "wider", "other"]
    rows: int


class Judgement(BaseModel):
    """What a judge said of an answer."""

    model: str
    # A hash of the question, the expected answer, the rubric and the answer.
    case: str
    correct: bool
    reason: str


class Label(BaseModel):
    """A person's verdict, which overrides that of the grader."""

    correct: bool
    # None if the grader gave none.
    grader_said: bool | None = None


class EpisodeRecord(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    schema_: int = Field(SCHEMA, alias="schema")
    suite: str
    task: str
    pattern: str
    model: str
    protocol: str
    repeat: int = 0

    question: str = ""
    follow_ups: list[str] = []
    # Hash of the task's `setup` and the names of its own data; None if it has neither.
    setup_hash: str | None = None
    # What the answer was graded against.
    expected: str = ""
    grader: str | None = None
    distractors: list[str] = []
    also_accepted: list[str] = unless_set([])
    rubric: str = unless_set("")
    group: str | None = None
    tags: list[str] = []
    # How many calls the task's reference has.
    reference_calls: int | None = None
    # Those calls, or else the ones that the task expects.
    reference: list[Call] | None = unless_set(None)

    outcome: Outcome
    # A name for the failure within its outcome, such as `unresolved_label`, and a sentence on it.
    failure: str | None = None
    error: str | None = None
    flags: list[str] = []
    answer: str | None = None
    correct: bool | None
    # Correct with no leniency: the answer is the expected one and nothing more.
    strict: bool | None = None
    # Whether the rule could not tell. `correct` is then None, until a judge or a person decides.
    unsure: bool = unless_set(False)
    queries: list[QueryResult] = unless_set([])
    own_setup: OwnSetup | None = unless_set(None)
    judgement: Judgement | None = unless_set(None)
    label: Label | None = unless_set(None)
    # What the tools' `state()` returned at the end.
    state: dict[str, Any] | None = None

    # The server, and how many episodes it was given at once.
    host: str | None = None
    concurrency: int = 1
    # When it ended, if a prompt had the date or the time. A replay allows for that.
    ended_at: Annotated[str, AfterValidator(_zoned_time)] | None = unless_set(None)
    latency_s: float
    # The part of the latency that calls spent in the server's queue and on the network.
    waiting_s: float = 0.0
    model_calls: int | None
    tool_calls: int | None
    input_tokens: int | None
    output_tokens: int | None
    # Requests that were sent again, and calls for which the server loaded the model again.
    retries: int = 0
    reloads: int = 0
    # An own agent's embeddings, which are in none of the counts above.
    embedding_calls: int = unless_set(0)
    embedding_tokens: int | None = unless_set(None)

    attempts: list[Attempt] = []
    steps: list[Step] = []
    embeddings: list[EmbeddingCall] = unless_set([])

    @field_serializer("strict")
    def _within_correct(self, strict: bool | None) -> bool | None:
        """Store no strict verdict for an episode that has no verdict."""
        return None if strict is None else self.correct and strict

    @property
    def key(self) -> EpisodeKey:
        return EpisodeKey(
            self.suite, self.task, self.pattern, self.model, self.protocol, self.repeat
        )

    @property
    def tokens(self) -> int | None:
        """Input and output together, if they are known in full."""
        counts = [self.input_tokens, self.output_tokens]
        return None if "undercounted" in self.flags else total(counts)

    @property
    def alone_and_warm(self) -> bool:
        """Whether its times are a fair sample of the arm's. Only slow episodes are run again."""
        return self.concurrency == 1 and not {COLD, RERUN_ALONE}.intersection(self.flags)

    @property
    def timed_out(self) -> bool:
        """Whether the deadline ended it, even if an earlier answer was kept."""
        return self.outcome == "timeout" or "stood_at_timeout" in self.flags

    @property
    def stuck_on(self) -> list[str]:
        """What stopped the pattern in those turns that a last call answered."""
        return [flag.removeprefix(STUCK) for flag in self.flags if flag.startswith(STUCK)]

    @property
    def stalled(self) -> bool:
        """Whether the deadline passed while it was waiting for the server."""
        calls = [step for step in self.steps if isinstance(step, ModelStep)]
        return self.timed_out and bool(calls) and calls[-1].error == "abandoned"

    @property
    def is_unsure(self) -> bool:
        """Whether the rule could not tell, and no judge or person has decided since."""
        return self.unsure and self.correct is None and self.outcome == "answered"

    @property
    def lacks_verdict(self) -> bool:
        """Whether a verdict is owed. None is with no expected answer, or if a rule was unsure."""
        if self.is_unsure:
            return False
        return self.correct is None and (self.grader != UNGRADED or self.outcome in LOST)

    def set_later_verdict(self, correct: bool, strict: bool) -> None:
        """Take a judge's or a person's verdict on the answer, in place of any from the grader."""
        self.outcome, self.failure, self.error = "answered", None, None
        self.correct, self.strict = correct, strict
        for attempt in self.attempts:
            is_last_turn = attempt.turn == 1 + len(self.follow_ups)
            was_graded = attempt.correct is not None or (self.unsure and is_last_turn)
            if was_graded and attempt.answer == self.answer:
                attempt.correct = correct


def total(counts: Iterable[int | None]) -> int | None:
    """Return the sum, or None when any count is unknown."""
    result = 0
    for count in counts:
        if count is None:
            return None
        result += count
    return result
