"""Tell a log of real traffic, whose outputs are an agent's replies, from a file of answers."""

import re
from collections.abc import Collection, Sequence
from typing import Any

# All names here are without case, spaces or punctuation.
OUTPUT_KEYS = ("output", "輸出", "输出")
# LangSmith's `outputs` are the truth in a dataset, but beside these they are what an agent said.
TRACE_KEYS = {"traceid", "runtype", "sessionid"}
# What is recorded of a request.
LOGGED = re.compile(
    r"time|ts|(?:start|end)time|createdat|(?:timestamp|latency|duration)\w*|model(?:name)?|usage"
    r"|\w*tokens|(?:user|request|conversation|thread|span|run)id|[时時][间間]戳?|耗[时時]|模型"
)
# Only the author of a suite gives these.
GRADING = {"grader", "distractors", "also_accepted", "choices", "rubric", "calls", "state"}
SENTENCE = re.compile(r"\S\s\S+\s\S*[.!?](?:\s|$)|\w{4}[。！？]")


def sign_of_a_log(names: Collection[str], rows: Sequence[dict[str, Any]]) -> str | None:
    """Say why rows whose answers come from `output` seem to be logged, if anything shows it."""
    if any(row.keys() & GRADING for row in rows):
        return None
    if name := next(filter(LOGGED.fullmatch, sorted(names)), None):
        return f"it also records {name!r}"
    sentences = sum(bool(SENTENCE.search(str(row.get("answer")))) for row in rows)
    return "most are whole sentences" if 2 * sentences > len(rows) else None
