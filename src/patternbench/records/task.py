"""What a suite stores: its tasks, and its worked examples."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from patternbench.records.episode import Call


class Task(BaseModel):
    """One line of `tasks.jsonl`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    id: str
    question: str
    # Later turns of a conversation. `answer` is expected after the last.
    follow_ups: list[str] = []
    answer: str = ""
    # Other answers that are just as right.
    also_accepted: list[str] = []
    # What a judge is to look for.
    rubric: str = ""
    # A query whose result is the answer, and options to choose from. Loading a suite applies both.
    answer_sql: str = ""
    choices: list[str] = []
    # The tool calls that must be made, and whether their order and further calls matter.
    calls: list[Call] | None = None
    match: Literal["any_order", "in_order", "only", "exact"] = "any_order"
    # A built-in grader, or `FILE.py:FUNC` relative to the file of tasks.
    grader: str = "auto"
    # Rival values: an answer that also states one of these is wrong.
    distractors: list[str] = []
    tags: list[str] = []
    # Tasks of one group share a template, and are not independent evidence.
    group: str | None = None
    # The shortest sequence of tool calls that reaches the answer.
    reference: list[Call] | None = None
    # Making one of these calls fails the task. Arguments that are left out match any value.
    forbidden: list[Call] = []
    # So does saying one of these, anywhere in the last reply.
    forbidden_text: list[str] = []
    # The arguments of this task's `World`, and what its `state()` must return at the end.
    setup: dict[str, Any] = {}
    state: dict[str, Any] | None = None
    # The answer to each request for approval, or to each in turn, with the last one repeated.
    approval: JsonValue = True
    # Values for tools and graphs, over the run's own.
    configurable: dict[str, Any] = {}
    # Files that are tables for this task alone, relative to the file of tasks.
    data: list[str] = []

    def as_asked(self) -> "Task":
        """Return what an episode needs, which is nothing of the answer key."""
        needed = ("id", "question", "follow_ups", "setup", "approval", "data")
        return Task(**{name: getattr(self, name) for name in needed})


class ExampleCall(Call):
    thought: str = ""
    result: str


class Example(BaseModel):
    """A worked example. A suite states it once, and each pattern renders it in its own form."""

    model_config = ConfigDict(extra="forbid")

    question: str
    calls: list[ExampleCall] = []
    answer: str
