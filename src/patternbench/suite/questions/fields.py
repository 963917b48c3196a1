"""The names that people give a task's fields, and the ways that they write a list."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from patternbench.errors import InputError

MAX_TASKS = 100_000

# Where in its file a task is, and its fields.
Entry = tuple[str, dict[str, Any]]

# In each field, a name on an earlier line wins over one on a later line.
ALIASES = {
    "question": (
        "question",
        "questions questiontext 問題 问题 題目 题目 提問 提问 問句 问句",
        "prompt query q 提示詞 提示词",
        "input problem task 輸入 输入",
    ),
    "answer": (
        "expectedanswer correctanswer goldanswer referenceanswer groundtruth "
        "標準答案 标准答案 正確答案 正确答案 參考答案 参考答案 預期答案 预期答案 期望答案",
        "answer",
        "answers expected expectedoutput expectedresult gold 答案 解答 預期結果 预期结果",
        "target ideal a 回答",
        "reference output 輸出 输出",
    ),
    "id": ("id", "taskid questionid qid 編號 编号 題號 题号", "序號 序号"),
    "grader": ("grader", "scorer grading 評分器 评分器 評分方式 评分方式"),
    "tags": ("tags", "tag 標籤 标签"),
    "group": ("group", "template 群組 群组 組別 组别 分組 分组"),
    "distractors": ("distractors", "distractor wronganswers 干擾項 干扰项 錯誤答案 错误答案"),
    "follow_ups": ("followups", "followup 追問 追问"),
}
RANKS = {
    alias: (field, rank)
    for field, lines in ALIASES.items()
    for rank, line in enumerate(lines)
    for alias in line.split()
}
LISTS = ("tags", "distractors", "follow_ups")


def plain(name: str) -> str:
    """Without case, spaces, punctuation or a remark in brackets."""
    return re.sub(r"(?<=.)\(.*\)|[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


@lru_cache(maxsize=256)
def match_fields(names: tuple[str, ...]) -> dict[str, int]:
    """Which of `names` holds each field."""
    ranked = sorted((*RANKS[key], at) for at, key in enumerate(map(plain, names)) if key in RANKS)
    best: dict[str, tuple[int, int]] = {}
    for field, rank, at in ranked:
        top, first = best.setdefault(field, (rank, at))
        if first != at and (top == rank or plain(names[at]) == "answer"):
            raise InputError(
                f"{names[first]!r} and {names[at]!r} could both be the {field}: rename one"
            )
    return {field: at for field, (_, at) in best.items()}


def split(field: str, text: str, answer: str) -> Sequence[object]:
    """A list that was written in one cell."""
    if text.startswith("["):
        with suppress(ValueError, RecursionError):
            return list(json.loads(text, parse_int=str, parse_float=str))
    if field == "follow_ups":
        marks = r"[|\n]"
    elif field == "tags":
        marks = r"[|\n;；、,，]"
    elif re.search(r"[|\n;；]", text) or re.search(r"[,，、](?!\d)", answer):
        marks = r"[|\n;；]"  # The rivals of "Paris, Texas" have commas of their own.
    else:
        marks = r"[、，]|(?<!\d),|,(?!\d{3}\b)"
    return [part.strip() for part in re.split(marks, text) if part.strip()]
