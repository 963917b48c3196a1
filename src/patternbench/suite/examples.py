"""A variant's worked examples: read their file, and find those that are like a question."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from patternbench.base.sheets import decode
from patternbench.base.similarity import similarity
from patternbench.errors import InputError, check_size, explain
from patternbench.records.task import Example

MOST_EXAMPLES = 1000
MOST_SIMILAR = 2
# A small model copies an example's calls whether they fit or not, so an unlike one does harm.
LEAST_SIMILARITY = 0.3


def read_examples(path: Path) -> list[Example]:
    check_size(path)
    examples = []
    for number, line in enumerate(re.split(r"\r\n?|\n", decode(path)), 1):
        try:
            examples += [Example.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise InputError(f"{path}, line {number}: {explain(error)}") from error
        if len(examples) > MOST_EXAMPLES:
            raise InputError(f"{path}: more than the limit of {MOST_EXAMPLES:,} examples")
    if not examples:
        raise InputError(f"{path}: no examples")
    return examples


def examples_text(examples: Sequence[Example]) -> str:
    return "".join(json.dumps(one.model_dump(), ensure_ascii=False) + "\n" for one in examples)


def most_similar(question: str, examples: Sequence[Example]) -> list[Example]:
    """Return the few examples that are like the question, with the likest last."""
    ranked = sorted(examples, key=lambda example: similarity(question, example.question))
    nearest = ranked[-MOST_SIMILAR:]
    return [one for one in nearest if similarity(question, one.question) >= LEAST_SIMILARITY]
