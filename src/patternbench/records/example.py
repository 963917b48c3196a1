"""A worked example, which a suite states once and each pattern renders in its own form."""

from pydantic import BaseModel, ConfigDict

from patternbench.records.episode import Call


class ExampleCall(Call):
    thought: str = ""
    result: str


class Example(BaseModel):
    model_config = ConfigDict(extra="forbid")

    question: str
    calls: list[ExampleCall] = []
    answer: str
