"""GSM8K (Cobbe et al., 2021): word problems, with the calculator."""

import re
from pathlib import Path

from pydantic import BaseModel, field_validator

from patternbench.records.episode import Call
from patternbench.records.task import Task
from patternbench.suite.authoring import call
from patternbench.suite.importers.download import Draft, Text, read_records
from patternbench.tools.calculator import calculator

FILES = ("test.jsonl", "main/test-*.parquet", "test-*.parquet")
GOLD = re.compile(r"####\s*(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)\Z")


class GSM8K(BaseModel):
    question: Text
    answer: Text

    @field_validator("answer")
    @classmethod
    def _ends_in_a_number(cls, answer: str) -> str:
        if not GOLD.search(answer):
            raise ValueError("must end in #### and a number")
        return answer


def convert(path: Path) -> Draft:
    return Draft([_task(n, row) for n, row in enumerate(read_records(path, GSM8K), 1)])


def _task(number: int, row: GSM8K) -> Task:
    gold = GOLD.findall(row.answer)[0].replace(",", "")
    reference = _reference(row.answer, gold)
    return Task(
        id=f"gsm8k-{number:04}",
        question=row.question,
        answer=gold,
        grader="number",
        tags=["single" if len(reference) == 1 else "chain"] if reference else [],
        reference=reference,
    )


def _reference(solution: str, gold: str) -> list[Call] | None:
    """Return the solution's `<<16-3=13>>` notes as calls, if the last gives the answer."""
    notes = re.findall(r"<<([^<>=]+)=[^<>]*>>", solution)
    sums = [note for note in notes if re.search(r"[\d)] *[-+*/]", note)]
    try:
        results = [calculator(one) for one in sums]
    except ValueError:
        return None
    if not results or float(results[-1]) != float(gold):
        return None
    return [call("calculator", expression=one) for one in sums]
