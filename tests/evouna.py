"""EVOUNA's answers with people's verdicts (Wang et al. 2023), in two halves by question."""

import json
from contextlib import suppress
from typing import NamedTuple

from patternbench import grade
from patternbench.errors import InputError

# Rules are written with the first half in view. Do not read the misses of the second.
DEVELOPMENT, HELD_OUT = 0, 1


class Judged(NamedTuple):
    question: str
    golds: list
    answer: str
    right: bool


def answers(datasets, half):
    for name in ("NQ", "TQ"):
        for row in json.loads((datasets / f"evouna/{name}.json").read_bytes())[half::2]:
            golds = [gold.strip() for gold in str(row["golden_answer"]).split("/") if gold.strip()]
            for key, answer in row.items():
                right = row.get(key.replace("answer_", "judge_"))
                is_answer = key.startswith("answer_") and isinstance(answer, str)
                if is_answer and isinstance(right, bool) and not row["improper"]:
                    yield Judged(row["question"], golds, answer, right)


def verdict(one):
    """Grade as a task with several accepted answers is graded."""
    said = set()
    for gold in one.golds:
        with suppress(InputError):
            said.add(grade(one.answer, gold, question=one.question))
        if True in said:
            return True
    return None if None in said else False
