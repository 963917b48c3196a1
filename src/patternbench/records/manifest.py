"""`manifest.json`: everything that a run's results depend on, and what was planned."""

import re
from collections.abc import Container, Iterable, Iterator
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from patternbench.records.answers import UNMARKED_FORMAT, AnswerFormat
from patternbench.records.episode import SCHEMA, Arm, EpisodeKey, unless_set
from patternbench.records.setups import Setups, Table
from patternbench.records.tuning import Tuning

SortedSet = Annotated[set[str], PlainSerializer(sorted)]
# From this version, Ollama's runner is llama-server.
WRAPS_LLAMA_SERVER = (0, 30)
# Among a pattern's hashes, the JSON of its value of a repeated `--think`.
THINK_LEVEL = "its think"
# And one that every variant has.
VARIANT_SETTINGS = "its settings"
FINISH_TIME_BOX = "The same command adds more, until all have run."


class Options(Table):
    """What is sent with every model call. Ollama's own defaults move, so all are pinned."""

    temperature: float = Field(0.0, ge=0)
    think: bool | Literal["low", "medium", "high"] = False
    num_ctx: int = Field(8192, gt=0)
    num_predict: int = Field(768, gt=0)
    repeat_penalty: float = Field(1.0, gt=0)
    presence_penalty: float = 0.0
    top_k: int = Field(40, ge=0)
    top_p: float = Field(0.9, gt=0, le=1)


class Budget(Table):
    """What one episode may spend. It is the same for every arm."""

    model_calls: int = Field(40, gt=0)
    tool_calls: int = Field(40, ge=0)
    tokens: int = Field(100_000, gt=0)
    timeout: float = Field(600.0, gt=0)
    observation_chars: int = Field(4000, gt=0)
    repairs: int = Field(1, ge=0)


class ModelInfo(BaseModel):
    digest: str
    family: str | None = None
    quantization: str | None = None
    parameters: str | None = None
    capabilities: list[str] = []
    # Read from the server once the model is loaded.
    context_size: int | None = None
    # The share of the loaded model that is in GPU memory: 0 on a CPU, under 1 when it spills.
    gpu_share: float | None = None


class ModelCapabilities(BaseModel):
    """What a model's check-up found of its set-up. None means that a check could not tell."""

    system_in_prompt: bool | None = None
    # Whether a user's turn may follow another, or a tool result.
    any_role_order: bool | None = None
    # Whether replies come as content, and are not filed as reasoning.
    replies_in_content: bool | None = None
    tools_in_prompt: bool | None = None
    tools_after_result: bool | None = None
    calls_parsed: bool | None = None
    # Whether a turn's text and its calls both reach the prompt, with the text first.
    calls_beside_text: bool | None = None
    # Whether all of a turn's calls reach the prompt.
    several_calls: bool | None = None
    schema_binds: bool | None = None
    # Whether the server sorts a schema's keys, and whether their order can be kept even so.
    sorts_keys: bool | None = None
    keys_in_order: bool | None = None
    # Whether the model thinks when it is asked to, and not otherwise.
    thinks_as_asked: bool | None = None
    overflow_refused: bool | None = None

    @property
    def adaptations(self) -> list[bool]:
        """Whether each of the changes to roles and replies is made."""
        checks = self.system_in_prompt, self.any_role_order, self.several_calls
        return [found is False for found in (*checks, self.replies_in_content)]


class ServerInfo(BaseModel):
    kind: Literal["ollama", "openai"] = unless_set("ollama")
    version: str
    # The OLLAMA_* tuning of a server that patternbench started; None for any other server.
    tuning: dict[str, str] | None = None

    def __str__(self) -> str:
        return f"Ollama {self.version}" if self.kind == "ollama" else self.version

    @property
    def version_numbers(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:3]))

    @property
    def wraps_llama_server(self) -> bool:
        return self.kind == "ollama" and self.version_numbers >= WRAPS_LLAMA_SERVER


class Hardware(BaseModel):
    """The machine that ran the harness."""

    system: str
    cpu: str
    cores: int
    memory_gib: float
    gpus: list[str] = []


class SuiteInfo(BaseModel):
    # Hashes of what all tasks share: instructions, examples, and each tool and data file.
    parts: dict[str, str]
    # Task id to the hash of that task.
    tasks: dict[str, str]
    # For reports to show. Results do not depend on them.
    credit: str = unless_set("")
    licence: str = unless_set("")
    # The suite's own budget and `num_predict`, whose hash is among the parts.
    defaults: dict[str, int | float] = unless_set({})


class Plan(BaseModel):
    """What one command set out to run."""

    arms: list[Arm]
    tasks: dict[str, list[str]]
    repeats: int
    # How the tasks were chosen.
    limit: int | None = None
    tags: list[str] = []
    # Which of how many, counted from 1.
    shard: tuple[int, int] | None = None
    race: bool = False
    # Whether it is a race that `choose` ran, which owes no episode that it did not get to.
    chosen: bool = unless_set(False)
    # Whether it is a `run --time`, of which only the tasks that all its arms have met count.
    time_boxed: bool = unless_set(False)
    # By pattern and suite, the tasks that it cannot run.
    excluded: dict[str, dict[str, SortedSet]] = {}

    def includes(self, arm: Arm, suite: str, task: str) -> bool:
        return task not in self.excluded.get(arm.pattern, {}).get(suite, ())

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(arm.model for arm in self.arms))

    def part(self, arms: list[Arm], tasks: dict[str, list[str]]) -> Self:
        return self.model_copy(update={"arms": arms, "tasks": tasks})

    def episodes(self) -> Iterator[EpisodeKey]:
        for suite, tasks in self.tasks.items():
            for task in tasks:
                for arm in self.arms:
                    if self.includes(arm, suite, task):
                        for repeat in range(self.repeats):
                            yield EpisodeKey(suite, task, *arm, repeat)

    def met(self, keys: Container[EpisodeKey]) -> dict[str, list[str]]:
        """Return, for every suite, the tasks whose episodes are all among `keys`."""
        unmet = {(key.suite, key.task) for key in self.episodes() if key not in keys}
        return {
            suite: [task for task in tasks if (suite, task) not in unmet]
            for suite, tasks in self.tasks.items()
        }


class Drop(BaseModel):
    """An arm that left a race, after this many tasks."""

    arm: Arm
    beaten_by: Arm
    tasks: int

    def __str__(self) -> str:
        return f"{self.arm} after {self.tasks} tasks: {self.beaten_by} has beaten it"


class Rescoring(BaseModel):
    """One `rescore`. All else that the manifest says of the episodes is from their first run."""

    created: str
    # The name of the folder that was graded again.
    source: str
    patternbench: str
    # The grader that replaced each task's own.
    grader: str | None = None
    # By suite, the tasks that it no longer asks in the same way. They kept their expected answer.
    outdated: dict[str, list[str]] = {}


class JudgeInfo(BaseModel):
    model: str
    digest: str
    prompt: str


class Conditions(BaseModel):
    """What results depend on."""

    revision: int = 1
    seed: int
    options: Options
    budget: Budget
    answer_format: AnswerFormat = unless_set(UNMARKED_FORMAT)
    judge: JudgeInfo | None = unless_set(None)
    server: ServerInfo
    hardware: Hardware
    # Servers on other machines, whose hardware is not known.
    remote_hosts: list[str] = []
    libraries: dict[str, str]
    models: dict[str, ModelInfo]
    # Pattern name to the hash of each file that it loaded.
    patterns: dict[str, dict[str, str]]
    # By pattern, the roles that have a model of their own.
    roles: dict[str, dict[str, str]] = {}
    # The patterns that got the grader's verdict.
    upper_bounds: list[str] = []
    suites: dict[str, SuiteInfo]
    # By pattern or suite, as in `pattern mine`, the hash of each module that it has imported.
    files: dict[str, dict[str, str]] = unless_set({})
    # By model that runs under `native`, whether thoughts are sent beside earlier calls.
    thoughts_shown: dict[str, bool] = unless_set({})
    reuse_worker: bool = unless_set(False)
    # A hash of the MCP servers' commands and addresses, with their keys masked.
    mcp: str | None = unless_set(None)
    # A hash of the run's `configurable`, with its keys masked.
    configurable: str | None = unless_set(None)

    @property
    def judge_warning(self) -> str | None:
        """A warning, if the judge is one of the run's models under any name."""
        for name, model in self.models.items():
            if self.judge and (name == self.judge.model or model.digest == self.judge.digest):
                return f"the judge is also a contestant ({name}), and may favour its own answers"
        return None

    def absorb(self, other: "Conditions") -> None:
        """Add what another part of the same run brings."""
        self.server = self.server if self.server.version else other.server
        self.remote_hosts = sorted({*self.remote_hosts, *other.remote_hosts})
        self.patterns |= other.patterns
        self.roles |= other.roles
        self.thoughts_shown |= other.thoughts_shown
        self.judge = self.judge or other.judge
        for owner, files in other.files.items():
            self.files[owner] = dict(sorted((self.files.get(owner, {}) | files).items()))
        self.upper_bounds = sorted({*self.upper_bounds, *other.upper_bounds})
        for name, suite in other.suites.items():
            self.suites.setdefault(name, suite).tasks |= suite.tasks
        for name, model in other.models.items():
            known = self.models.get(name)
            # The host that spills most decides what a report warns of.
            shares = (one.gpu_share for one in (known or model, model))
            least = min((share for share in shares if share is not None), default=None)
            latest = model if model.context_size or not known else known
            self.models[name] = latest.model_copy(update={"gpu_share": least})


class Manifest(Conditions):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    schema_: int = Field(SCHEMA, alias="schema")
    created: str
    # One for each command.
    plans: list[Plan]
    # Arms that were asked for and cannot run, with the reason. They have no episodes.
    unsupported: list[str] = []
    # By model. A model that was not checked has no entry.
    checkups: dict[str, ModelCapabilities] = {}
    # What is wrong with the set-up of arms that ran even so.
    warnings: list[str] = []
    # One for each `rescore` that led to this run.
    rescored: list[Rescoring] = []
    # The name of the run whose replies replaced the model's.
    replay_of: str | None = None
    # The `recording_hash` of that run.
    recording: str | None = unless_set(None)
    # The arms that a race stopped early.
    dropped: list[Drop] = []
    # Whether tasks were allowed to have no expected answer.
    no_answers: bool = unless_set(False)
    # The settings that a file changed from their defaults, so that a replay notices their removal.
    from_file: list[str] = unless_set([])
    # Whether its last command left nothing to continue.
    finished: bool = unless_set(False)
    # What it takes to build an arm again. The hashes above decide whether runs compare.
    setups: Setups = unless_set(Setups())
    # Only the holdout run of `tune` has this.
    tuning: Tuning | None = unless_set(None)

    def planned(self) -> set[EpisodeKey]:
        return {key for plan in self.plans for key in self.expected(plan)}

    def expected(self, plan: Plan) -> Iterator[EpisodeKey]:
        """Yield the episodes that a plan owes. None is owed by a stopped arm, or in a time box."""
        stopped = [drop.arm for drop in self.dropped if plan.race]
        out = plan.arms if plan.chosen or plan.time_boxed else stopped
        return plan.part([arm for arm in plan.arms if arm not in out], plan.tasks).episodes()

    def met_in_time_boxes(self, keys: Container[EpisodeKey]) -> set[EpisodeKey]:
        """Return the episodes of the tasks that all arms of a time-boxed plan have met."""
        parts = (plan.part(plan.arms, plan.met(keys)) for plan in self.plans if plan.time_boxed)
        return {key for part in parts for key in part.episodes()}

    def waiting(self, keys: set[EpisodeKey]) -> set[EpisodeKey]:
        """Return those of the stored episodes that wait for the other arms of a time box."""
        boxed = {key for plan in self.plans if plan.time_boxed for key in plan.episodes()}
        others = (key for plan in self.plans if not plan.time_boxed for key in plan.episodes())
        return (boxed & keys).difference(self.met_in_time_boxes(keys), others)

    def time_box_progress(self, keys: Container[EpisodeKey]) -> str | None:
        """Return a phrase for how far the latest unfinished time box has got, if there is one."""
        for plan in reversed(self.plans):
            if plan.time_boxed and (met := plan.met(keys)) != plan.tasks:
                # A task that no arm can run is met, but was not run.
                count, total = (
                    len({(key.suite, key.task) for key in plan.part(plan.arms, tasks).episodes()})
                    for tasks in (met, plan.tasks)
                )
                if not count:
                    return f"none of its {total:,} tasks has been run by every arm yet"
                phrase = f"every arm has run {count:,} of {total:,} tasks"
                unreached = [suite for suite in met if plan.tasks[suite] and not met[suite]]
                return f"{phrase}, and none from {', '.join(unreached)}" if unreached else phrase
        return None


def absent_shards(manifests: Iterable[Manifest]) -> str | None:
    """Return a phrase for the shards that these runs lack, if they are shards."""
    shards = {plan.shard or (1, 1) for manifest in manifests for plan in manifest.plans}
    absent = sorted({(index, n) for _, n in shards for index in range(1, n + 1)} - shards)
    if not absent or (1, 1) in shards:
        return None
    names = [f"{index}/{n}" for index, n in absent[:8]]
    if len(absent) == 1:
        return f"shard {names[0]} is absent"
    return (
        f"{len(absent)} of its shards are absent: {', '.join(names)}{', ...' if absent[8:] else ''}"
    )


def conditions(manifest: Conditions) -> dict[str, object]:
    """Return each thing that results depend on, under the name that a message would give it."""
    found: dict[str, object] = {
        "the revision of requests": manifest.revision,
        "seed": manifest.seed,
        "reuse_worker": manifest.reuse_worker,
        **manifest.options.model_dump(),
        **{f"budget {name}": value for name, value in manifest.budget.model_dump().items()},
        "patternbench version": manifest.libraries.get("patternbench"),
        "hardware": ", ".join([manifest.hardware.cpu, *manifest.hardware.gpus]),
    }
    found["answer_format"] = {"its text": manifest.answer_format}
    if manifest.mcp:
        found["suite tools from MCP"] = {"--mcp": manifest.mcp}
    if manifest.configurable:
        found["configurable"] = {"its values": manifest.configurable}
    if manifest.judge:
        found["the judge"] = manifest.judge.model_dump()
    if manifest.server.version:  # A run of agents that are elsewhere has no server.
        found["kind of server"] = manifest.server.kind
        name = "Ollama" if manifest.server.kind == "ollama" else "server"
        found[f"{name} version"] = manifest.server.version
        found["Ollama tuning"] = manifest.server.tuning
    for name, model in manifest.models.items():
        found[f"digest of model {name}"] = model.digest
        if model.context_size:
            found[f"context size of model {name}"] = model.context_size
    for name, shown in manifest.thoughts_shown.items():
        found[f"whether the check-up lets {name} see thoughts"] = "yes" if shown else "no"
    for name, files in manifest.patterns.items():
        found[f"pattern {name}"] = files
    for name, suite in manifest.suites.items():
        found[f"suite {name}"] = suite.parts
        found |= {
            f"task {task} of suite {name}": {"its text": h} for task, h in suite.tasks.items()
        }
    for owner, read in manifest.files.items():
        found |= {f"file {name} of {owner}": {"its content": h} for name, h in read.items()}
    return found


def changes(old: Conditions, new: Conditions, libraries: bool = False) -> list[str]:
    """Return a phrase for each condition that both runs have, and that differs."""
    before, after = conditions(old), conditions(new)
    for found in (before, after):  # To have none is a condition too.
        found.setdefault("configurable", {})
    if libraries:
        before |= {f"{name} version": version for name, version in old.libraries.items()}
        after |= {f"{name} version": version for name, version in new.libraries.items()}
    phrases = []
    for name, value in after.items():
        was = before.get(name, value)
        if was == value:
            continue
        if isinstance(was, dict) and isinstance(value, dict):
            parts = [part for part in was | value if was.get(part) != value.get(part)]
            phrases.append(f"{name}: {', '.join(parts)} changed")
        else:
            phrases.append(f"{name} was {was} and is now {value}")
    return phrases
