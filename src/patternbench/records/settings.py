"""What to run. Flags override `bench.toml`, which overrides the defaults."""

import os
import re
import tomllib
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from patternbench.errors import InputError, explain, read_text
from patternbench.records.answers import DEFAULT_FORMAT, AnswerFormat
from patternbench.records.episode import EXTERNAL
from patternbench.records.manifest import Budget, Options

DEFAULT_FILE = Path("bench.toml")
COST_WEIGHT = 0.02
# Settings that are in a table of the file, but have flags of their own.
SHORTCUTS = {
    **dict.fromkeys(["temperature", "think", "num_ctx"], "options"),
    "timeout": "budget",
    **dict.fromkeys(["min_accuracy", "max_latency", "p95_latency", "max_tokens"], "limits"),
}


# Settings that a replay takes from its recording unless they are given.
SELECTION = (
    "suites",
    "patterns",
    "models",
    "protocols",
    "tags",
    "limit",
    "repeats",
    "answer_format",
)


def _listed(value: object) -> object:
    """Accept one name in place of a list, and drop duplicates."""
    values = [value] if isinstance(value, str | Path) else value
    if not isinstance(values, list | tuple):
        return values
    plain = [str(item) if isinstance(item, Path) else item for item in values]
    return [item for index, item in enumerate(plain) if item not in plain[:index]]


def _shard(value: object) -> object:
    written = "/".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", written)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError("write it as I/N, with I from 1 to N, such as 2/4")
    return int(found[1]), int(found[2])


def _seconds(value: object) -> object:
    text, part = str(value).strip().lower(), r"(\d+(?:\.\d+)?) ?(h|min|m|s) ?"
    if text == "auto":
        return text
    parts = re.findall(part, text) if re.fullmatch(f"(?:{part})+", text) else []
    if not (seconds := sum(float(n) * {"h": 3600, "s": 1}.get(unit, 60) for n, unit in parts)):
        raise ValueError("give a time with its unit, such as 90s, 20m or 1h30m")
    return seconds


Item = TypeVar("Item")
Model = TypeVar("Model", bound=BaseModel)
Several = Annotated[list[Item], BeforeValidator(_listed)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Limits(Table):
    """What an arm must meet to be recommended."""

    min_accuracy: float | None = Field(None, ge=0, le=1)
    # Median seconds, and mean tokens, per episode.
    max_latency: float | None = Field(None, gt=0)
    max_tokens: float | None = Field(None, gt=0)
    # The seconds within which 95% of episodes must end.
    p95_latency: float | None = Field(None, gt=0)

    def breach(
        self, accuracy: float, median: float, p95: float, tokens: float, most_tokens: float
    ) -> str | None:
        """Return why an arm with these figures is outside the limits, or None."""
        if self.min_accuracy is not None and round(accuracy, 9) < self.min_accuracy:
            return f"its accuracy is {accuracy:.1%}"
        if self.max_latency is not None and median > self.max_latency:
            return f"its median latency is {median:,.2f} s"
        if self.p95_latency is not None and p95 > self.p95_latency:
            return f"its 95th percentile of latency is {p95:,.2f} s"
        if self.max_tokens is not None and tokens > self.max_tokens:
            at_least = "at least " if most_tokens > tokens else ""
            return f"it uses {at_least}{tokens:,.0f} tokens an episode"
        if self.max_tokens is not None and most_tokens > self.max_tokens:
            return "its tokens are not all known"
        return None


class Price(Table):
    # Per million tokens.
    input: float | None = Field(None, ge=0)
    output: float | None = Field(None, ge=0)
    gpu_hour: float | None = Field(None, ge=0)

    def charge(self, inputs: float, outputs: float, seconds: float) -> float | None:
        used = [
            (self.input, inputs / 1e6),
            (self.output, outputs / 1e6),
            (self.gpu_hour, seconds / 3600),
        ]
        # What is free costs nothing, even in an amount that has no bound.
        charges = [price and price * amount for price, amount in used if price is not None]
        return sum(charges) if charges else None


class Prices(Price):
    currency: str = "USD"
    models: dict[str, Price] = {}

    def of(self, model: str) -> Price:
        # What an agent elsewhere costs is not what this hardware or these models do.
        return self.models.get(model, Price() if model == EXTERNAL else self)

    def of_all(self, models: list[str]) -> Price:
        """Return the price of an arm that uses these models. It is empty if theirs differ."""
        first, *others = (
            Price(input=price.input, output=price.output, gpu_hour=price.gpu_hour)
            for price in map(self.of, models)
        )
        return first if all(other == first for other in others) else Price()


class Rules(Table):
    """What the gate holds a run to, besides no drop in accuracy."""

    # Pass only if a larger drop is ruled out.
    margin: float | None = Field(None, gt=0, lt=1)
    # The patterns that the rules below bind. Empty means all.
    patterns: Several[str] = []
    min_accuracy: float | None = Field(None, ge=0, le=1)
    must_pass: Several[str] = []
    # As shares of the baseline's figure: 0.2 allows a fifth more.
    max_token_growth: float | None = Field(None, ge=0)
    max_tool_call_growth: float | None = Field(None, ge=0)
    max_latency_growth: float | None = Field(None, ge=0)


def _as_options(given: dict[str, Any]) -> dict[str, Any]:
    try:
        return Options.model_validate(given).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise ValueError(explain(error)) from error


class Variant(Table):
    """A pattern under another name, with other settings, models, options or texts."""

    pattern: str
    # The keyword arguments of its `solve`.
    settings: dict[str, Any] = {}
    # By role. Other roles have the run's model.
    models: dict[str, str] = {}
    # Those of the run's options that it changes.
    options: Annotated[dict[str, Any], AfterValidator(_as_options)] = {}
    # By role, a file with its system prompt.
    prompts: dict[str, Path] = {}
    # By tool, a file with its description.
    tool_descriptions: dict[str, Path] = {}
    # A file in place of the run's `instructions`.
    instructions: Path | None = None
    # Whether it is shown the suite's worked examples, or a file of others to show in their place.
    examples: bool | Path = True
    # A file of examples, from which it is also shown those most like each question.
    similar_examples: Path | None = None
    # In place of the run's protocols.
    protocol: Literal["native", "json", "text"] | None = None


class Settings(Table):
    schema_: Literal[1] = Field(1, alias="schema")
    # Empty means every built-in suite.
    suites: Several[str] = []
    patterns: Several[str] = Field(
        ["direct", "react", "plan-execute", "rewoo", "reflexion"], min_length=1
    )
    variants: dict[str, Variant] = {}
    # Empty means a choice that suits the hardware.
    models: Several[str] = []
    hosts: Several[str] = []
    # Episodes at once, on each host. Unless it is given, a time box measures what pays.
    concurrency: int = Field(1, gt=0, le=256)
    # The seconds that a command may spend on episodes.
    time: Annotated[float | Literal["auto"], BeforeValidator(_seconds)] | None = None
    protocols: Several[Literal["auto", "native", "json", "text"]] = Field(["auto"], min_length=1)
    # More tools for every suite of the run: Python files, data files and MCP servers.
    tools: Several[Path] = []
    data: Several[Path] = []
    mcp: Several[str] = []
    # Folders of documents to search and read, and a file of instructions for every arm.
    docs: Several[Path] = []
    instructions: Path | None = None
    # Files and folders that the tools or patterns read, pinned with the run.
    files: Several[Path] = []
    # LangChain's `config["configurable"]`, and a graph's context.
    configurable: dict[str, JsonValue] = {}
    # Whether episodes share a worker process, and with it their modules' state.
    reuse_worker: bool = False
    # Tools that run only once a person has approved the call.
    needs_approval: Several[str] = []
    # Only tasks that have all of these.
    tags: Several[str] = []
    repeats: int = Field(1, gt=0, le=1000)
    limit: int | None = Field(None, gt=0)
    seed: int = 0
    race: bool = False
    # Whether each model gets a check-up before its first episode.
    checkup: bool = True
    # The address of a Ray cluster to run on.
    ray: str | None = None
    shard: Annotated[tuple[int, int], BeforeValidator(_shard)] | None = None
    out: Path | None = None
    # A run whose recorded replies replace the model's.
    replay: Path | None = None
    # What every arm is told about its answer. None means the default, in the task's language.
    answer_format: str | dict[Literal["en", "zh"], str] | None = None
    # For tasks that name no grader.
    grader: str | None = None
    # The model for the grader `judge`, and its server if that is not the run's.
    judge: str | None = None
    judge_host: str | None = None
    # Whether tasks may lack an expected answer.
    no_answers: bool = False
    options: Options = Options()
    budget: Budget = Budget()
    limits: Limits = Limits()
    # The accuracy that halving the cost is worth.
    cost_weight: float = Field(COST_WEIGHT, ge=0, le=1)
    prices: Prices = Prices()
    gate: Rules = Rules()

    # The keys of the settings file that no override replaced, or None if there was no file.
    _file_keys: set[str] | None = PrivateAttr(None)
    _think_levels: tuple[bool | str, ...] = PrivateAttr(())

    @property
    def think_levels(self) -> tuple[bool | str, ...]:
        """The values of a repeated `--think`. Each pattern is an arm at each of them."""
        return self._think_levels

    @property
    def measures_concurrency(self) -> bool:
        # A limit on latency is judged on every episode, so each must run alone.
        is_limited = self.limits.max_latency or self.limits.p95_latency
        return bool(self.time) and "concurrency" not in self.model_fields_set and not is_limited

    @property
    def has_file(self) -> bool:
        return self._file_keys is not None

    @property
    def from_file(self) -> list[str]:
        """The keys, such as `options.num_ctx`, that the file changed from their defaults."""
        return sorted(key for key in self._file_keys or () if not self.is_default(key))

    @property
    def format(self) -> AnswerFormat:
        given = DEFAULT_FORMAT if self.answer_format is None else self.answer_format
        return given if isinstance(given, str) else {str(k): text for k, text in given.items()}

    def is_default(self, key: str) -> bool:
        read = attrgetter(key)
        return bool(read(self) == read(Settings()))

    @property
    def first_host(self) -> str | None:
        return self.hosts[0] if self.hosts else None

    @model_validator(mode="after")
    def _combines(self) -> Self:
        if self.race and (self.shard or self.replay):
            raise ValueError(f"race does not combine with {'shard' if self.shard else 'replay'}")
        if self.race and self.time:
            raise ValueError("race does not combine with time. `choose` races in a given time")
        if self.ray and (not self.models or len(self.hosts) > 1):
            raise ValueError("ray needs models to be named, and at most one host, for every node")
        if self.judge_host and not self.judge:
            raise ValueError("judge_host needs a model: name it with --judge")
        if self.race and self.no_answers and not self.judge:
            raise ValueError("race needs verdicts: give answers, or --judge")
        if self.ray == "local":
            raise ValueError("ray: start a cluster with `ray start --head`, then give its address")
        return self


def load_settings(config: str | Path | None = None, **overrides: Any) -> Settings:
    """Read `config`, or `bench.toml` if there is one. An override of None or () is no override."""
    path = Path(config) if config else DEFAULT_FILE
    has_file = bool(config) or path.exists()
    fields = _read(path) if has_file else {}
    keys = _recorded_keys(fields)
    levels = overrides.pop("think") if isinstance(overrides.get("think"), tuple) else ()
    for name, value in overrides.items():
        if value is None or value == ():
            continue
        if name in SHORTCUTS:
            name, value = SHORTCUTS[name], {name: value}
        keys -= _recorded_keys({name: value})
        merge = isinstance(value, dict) and isinstance(fields.get(name), dict)
        fields[name] = fields[name] | value if merge else value
    settings = validate(Settings, fields, "")
    settings._file_keys = keys if has_file else None
    settings._think_levels = levels
    return settings


def _recorded_keys(fields: dict[str, Any]) -> set[str]:
    """Return the keys that a replay would otherwise take from its recording."""
    tables = {name: fields.get(name) for name in ("options", "budget")}
    inner = {
        f"{name}.{key}"
        for name, table in tables.items()
        if isinstance(table, dict)
        for key in table
    }
    return inner | (fields.keys() & {"seed", *SELECTION})


def _read(path: Path) -> dict[str, Any]:
    fields = read_toml(path)
    settings = validate(Settings, fields, f"{path}: ")
    # Paths in the file are relative to the file, wherever the command is run from.
    for name, locate in ("suites", _beside), ("patterns", _pattern_beside):
        if name in fields:
            fields[name] = [locate(path, spec) for spec in getattr(settings, name)]
    for variant in fields.get("variants", {}).values():
        variant["pattern"] = _pattern_beside(path, variant["pattern"])
        for name in variant.keys() & {"prompts", "tool_descriptions"}:
            variant[name] = {key: path.parent / file for key, file in variant[name].items()}
        for name in variant.keys() & {"instructions", "examples", "similar_examples"}:
            if isinstance(file := variant[name], str):
                variant[name] = path.parent / file
    for name in fields.keys() & {"tools", "data", "docs", "files"}:
        fields[name] = [path.parent / file.expanduser() for file in getattr(settings, name)]
    for name in fields.keys() & {"out", "replay", "instructions"}:
        fields[name] = path.parent / getattr(settings, name)
    return fields


def _pattern_beside(config: Path, spec: str) -> str:
    """Any other pattern is a name, even if a folder has that name too."""
    return _beside(config, spec) if spec.endswith(".py") else spec


def _beside(config: Path, spec: str) -> str:
    # Joined to the current folder, `./orders` would become the built-in name.
    path = spec if config.parent == Path() else str(config.parent / spec)
    without_split = os.path.isfile(path.rpartition(":")[0]) and ".py:" not in path  # noqa: PTH113
    return path if without_split or os.path.exists(path.removesuffix(":dev")) else spec  # noqa: PTH110


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from error


def validate(kind: type[Model], fields: dict[str, Any], place: str) -> Model:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{place}{explain(error)}") from error
