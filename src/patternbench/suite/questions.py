"""Read and check a file of questions: CSV, TSV, xlsx, JSON or JSON Lines."""

import json
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from patternbench.errors import InputError, check_size, explain
from patternbench.errors import read_text as read_text
from patternbench.records.task import Task
from patternbench.sheets import DELIMITED, WORKBOOKS, decode, read_sheets
from patternbench.sheets.sheet import COMMA, POINT, Notation, Number, Row, Sheet, settle
from patternbench.source import fingerprint

log = logging.getLogger(__name__)

MAX_TASKS = 100_000
JSON = (".json", ".jsonl", ".ndjson")


def read_tasks(path: Path, check: Callable[[Task], None]) -> list[Task]:
    """Return every task of the file, or raise an InputError that names the first bad row."""
    check_size(path)
    readers = dict.fromkeys(DELIMITED + WORKBOOKS, read_rows) | dict.fromkeys(JSON, read_json)
    if not (reader := readers.get(path.suffix.lower())):
        raise InputError(f"{path}: save questions as .csv, .tsv, .xlsx, .json or .jsonl")
    entries = list(islice(reader(path), MAX_TASKS + 1))
    if len(entries) > MAX_TASKS:
        raise InputError(f"{path}: more than the limit of {MAX_TASKS:,} tasks")
    if not entries:
        raise InputError(f"{path}: no tasks")
    tasks = []
    places: dict[str, str] = {}
    for place, fields in entries:
        try:
            task = _task(fields)
            check(task)
            if task.id in places:
                what = f"the id {task.id!r}" if "id" in fields else "the same question"
                raise InputError(f"{what} is already used on {places[task.id]}")
        except InputError as error:
            raise InputError(f"{path}, {place}: {error}") from error
        places[task.id] = place
        tasks.append(task)
    return tasks


def _task(fields: dict[str, Any]) -> Task:
    for name in ("question", "answer"):
        if name not in fields:
            raise InputError(f"{name}: missing")
    try:
        # Half of a surrogate pair would fail only when the episode is saved.
        json.dumps(fields, ensure_ascii=False).encode()
        default = fingerprint([fields["question"], fields.get("follow_ups") or []])
        return Task.model_validate({"id": default} | fields)
    except ValidationError as error:
        raise InputError(explain(error)) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"not readable: {error}") from error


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
    """Return the name without case, spaces, punctuation or a remark in brackets."""
    return re.sub(r"(?<=.)\(.*\)|[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


@lru_cache(maxsize=256)
def match_fields(names: tuple[str, ...]) -> dict[str, int]:
    """Return, for each field, the index of the name that holds it."""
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
    """Split a list that was written in one cell."""
    if text.startswith("["):
        with suppress(ValueError, RecursionError):
            return list(json.loads(text, parse_int=str, parse_float=str))
    if field == "follow_ups":
        marks = r"[|\n]"
    elif field == "tags":
        marks = r"[|\n;；、,，]"
    elif re.search(r"[|\n;；]", text) or re.search(r"[,，、](?!\d)", answer):
        marks = r"[|\n;；]"  # Distractors for "Paris, Texas" have commas of their own.
    else:
        marks = r"[、，]|(?<!\d),|,(?!\d{3}\b)"
    return [part.strip() for part in re.split(marks, text) if part.strip()]


SPACE = re.compile(r"\s*")


class Numeral(float):
    """Remembers how it was typed: 1.50 must not become 1.5."""

    def __init__(self, text: str) -> None:
        self.text = text


def read_json(path: Path) -> Iterator[Entry]:
    ignored: set[str] = set()
    for place, item in _items(path):
        try:
            if not isinstance(item, dict):
                raise InputError('expected one task, such as {"question": "...", "answer": "..."}')
            fields = _fields(item, ignored)
        except InputError as error:
            raise InputError(f"{path}, {place}: {error}") from error
        yield place, fields
    if ignored:
        log.warning(f"{path}: keys not used: {', '.join(map(repr, sorted(ignored)[:10]))}")


def _items(path: Path) -> Iterator[tuple[str, object]]:
    text = re.sub(r"\r\n?", "\n", decode(path))
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=Numeral)
    line, start, end = 1, 0, 0
    while (space := SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        first, start = end == 0, space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A line that is cut short is only noticed on the next.
            at = error.lineno if path.suffix.lower() == ".json" else line
            column = f" at column {error.colno}" if at == error.lineno else ""
            raise InputError(f"{path}, line {at}: not JSON{column}: {error.msg}") from error
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: not readable: {error}") from error
        if first and not text[end:].strip() and (tasks := _listed(value)) is not None:
            yield from ((f"task {number}", task) for number, task in enumerate(tasks, 1))
        else:
            yield f"line {line}", value


def _listed(document: object) -> list[object] | None:
    if isinstance(document, dict) and "question" not in document:
        lists = [v for v in document.values() if v and type(v) is list and type(v[0]) is dict]
        return lists[0] if len(lists) == 1 else None
    return document if isinstance(document, list) else None


def _fields(item: dict[str, Any], ignored: set[str]) -> dict[str, Any]:
    names = tuple(item)
    keys = {field: names[at] for field, at in match_fields(names).items()}
    fields = {field: _as_text(item[key]) for field, key in keys.items()}
    for key in item.keys() - keys.values():
        if key == "reference" and isinstance(item[key], str):
            ignored.add(key)  # A citation, and not a list of calls.
        elif key in Task.model_fields:
            fields[key] = item[key]
        elif meant := _misspelt(key):
            raise InputError(f"{key}: unknown key. Write {meant!r}, or a name less like it.")
        else:
            ignored.add(key)
    if isinstance(parts := fields.get("answer"), list) and len(parts) == 1:
        fields["answer"] = parts[0]
    elif isinstance(parts, list):
        raise InputError('answer: give one text, as in "Ann, Bo" when all its parts are needed')
    for field in LISTS:
        if isinstance(text := fields.get(field), str):
            fields[field] = split(field, text, str(fields.get("answer")))
    # Exports write an empty cell as null or "".
    return {
        field: value
        for field, value in fields.items()
        if value is not None and (value != "" or field in ("question", "answer"))
    }


@lru_cache(maxsize=256)
def _misspelt(key: str) -> str | None:
    return next(iter(get_close_matches(key.lower(), Task.model_fields, 1, 0.8)), None)


def _as_text(value: object, nested: bool = False) -> object:
    match value:
        case Numeral():
            return value.text
        case bool() | int():
            return json.dumps(value)
        case list() if not nested:
            return [_as_text(part, nested=True) for part in value]
    return value


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"{key}: given twice")
    return row


FORMULA_ERROR = re.compile(r"#(N/A|(DIV/0|VALUE|REF|NUM|NULL|SPILL)!|NAME\?)")


def read_rows(path: Path) -> Iterator[Entry]:
    sheets = [sheet for sheet in read_sheets(path) if sheet.top]
    headed = [(sheet, _header(sheet)) for sheet in sheets]
    if sheets and not any(header for _, header in headed):
        widest = max(sheets[0].top[:5], key=lambda row: sum(map(bool, row.cells)))
        raise InputError(
            f"{sheets[0].place}: no row names the columns 'question' and 'answer'. "
            f"Row {widest.number} has {', '.join(repr(cell[:30]) for cell in widest.cells[:8])}."
        )
    for sheet, header in headed:
        if header:
            prefix = f"sheet {sheet.name!r}, " if len(sheets) > 1 else ""
            yield from _entries(sheet, header, prefix)
        else:
            log.warning(f"{sheet.place}: not used, as it has no question and answer columns.")


def _header(sheet: Sheet) -> Row | None:
    for row in sheet.top:
        named = {RANKS[key][0] for key in map(plain, row.cells) if key in RANKS}
        if named >= {"question", "answer"}:
            return row
    return None


def _entries(sheet: Sheet, header: Row, prefix: str) -> Iterator[Entry]:
    try:
        columns = match_fields(tuple(header.cells))
    except InputError as error:
        raise InputError(f"{sheet.place}, row {header.number}: {error}") from error
    if unused := [n for at, n in enumerate(header.cells) if n and at not in columns.values()]:
        log.warning(f"{sheet.place}: columns not used: {', '.join(map(repr, unused[:10]))}")
    rows: dict[int, dict[str, Any]] = {}
    for number, cells in sheet.below(header):
        fields: dict[str, Any] = {field: cells[at] for field, at in columns.items() if cells[at]}
        # People number their rows, or fill a grader down, further than they have questions.
        if "question" not in fields and "answer" not in fields:
            continue
        for field, text in fields.items():
            if FORMULA_ERROR.fullmatch(text):
                raise InputError(f"{sheet.place}, row {number}: {field}: holds the error {text}")
        rows[number] = fields
        if len(rows) > MAX_TASKS:
            break  # One too many is enough for the file to be refused.
    standardise(sheet, rows)
    for number, fields in rows.items():
        for field in fields.keys() & LISTS:
            fields[field] = split(field, fields[field], fields.get("answer", ""))
        yield f"{prefix}row {number}", fields


DATE = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4})")
NUMBERS = {
    notation: re.compile(rf"([$€£]?\s?)({notation.pattern})(\s?[%$€£]?)")
    for notation in (POINT, COMMA)
}


def standardise(sheet: Sheet, rows: dict[int, dict[str, Any]]) -> None:
    """Rewrite the numbers and dates in answers to one notation.

    One answer that can be read only one way decides for the rest. Answers for graders other than
    `auto` and `number` are kept as typed.
    """
    answers = {
        number: fields["answer"]
        for number, fields in rows.items()
        if not isinstance(fields.get("answer"), Number | None)
        and re.match(r"(auto|number)\s*($|[:：])", fields.get("grader", "auto").lower())
    }
    numbers = {number: _numbers(text) for number, text in answers.items()}
    dates = {number: _dates(text) for number, text in answers.items()}
    proven = {key for readings in numbers.values() if len(readings) == 1 for key in readings}
    notation = settle(proven, sheet.separator)
    orders = {key for readings in dates.values() if len(readings) == 1 for key in readings}
    order = orders.pop() if len(orders) == 1 else None
    told = False
    for number, text in answers.items():
        choices: list[tuple[dict[Any, str], object]] = [
            (numbers[number], notation),
            (dates[number], order),
        ]
        for readings, settled in choices:
            values = sorted({readings[settled]} if settled in readings else set(readings.values()))
            if len(values) > 1:
                fix = "Write it year first." if dates[number] else "Save the file as .xlsx."
                raise InputError(
                    f"{sheet.place}, row {number}: the answer {text} could be "
                    f"{values[0]} or {values[1]}. {fix}"
                )
            # What the graders already read stays as it was typed.
            if values and values[0] != numbers[number].get(POINT):
                rows[number]["answer"] = values[0]
                # Where commas are not the usual decimal mark, 3,5 may be a list.
                if numbers[number] and sheet.separator != ";" and not told:
                    told = True
                    log.warning(
                        f"{sheet.place}, row {number}: the answer {text} is read as {values[0]}. "
                        "In a list, put a space after each comma."
                    )


def _numbers(text: str) -> dict[Notation, str]:
    return {
        notation: match[1] + notation.plain(match[2]) + match[3]
        for notation, pattern in NUMBERS.items()
        if (match := pattern.fullmatch(text))
    }


def _dates(text: str) -> dict[str, str]:
    readings = {}
    if match := DATE.fullmatch(text):
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        with suppress(ValueError):
            readings["day first"] = date(year, second, first).isoformat()
        with suppress(ValueError):
            if match[2] != ".":  # No country writes the month first with dots.
                readings["month first"] = date(year, first, second).isoformat()
    return readings
