"""A place where a reply names a value."""

from dataclasses import dataclass
from typing import Protocol


class Value(Protocol):
    @property
    def kind(self) -> str:
        """Only values of one kind are rivals."""

    def accepts(self, given: "Value") -> bool:
        """Whether `given` states this expected value."""


@dataclass(frozen=True)
class Span:
    start: int
    end: int


@dataclass(frozen=True)
class Mention(Span):
    value: Value
