"""Read and check a file of questions: CSV, TSV, xlsx, JSON or JSON Lines."""

import json
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice, takewhile
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from pydantic import ValidationError

from patternbench.base.sheets import DELIMITED, WORKBOOKS, decode, read_sheets
from patternbench.base.sheets.sheet import COMMA, POINT, TOTAL, Notation, Number, Row, Sheet, settle
from patternbench.base.source import fingerprint
from patternbench.errors import InputError, at_place, check_size, explain
from patternbench.records.task import Task
from patternbench.suite.dialects import (
    drop_unrelated,
    flatten,
    from_assertion,
    is_message,
    name_choice,
    normalise,
    read_indices,
    read_literal,
)
from patternbench.suite.logs import OUTPUT_KEYS, TRACE_KEYS, sign_of_a_log
from patternbench.suite.truth import NO_ANSWERS

log = logging.getLogger(__name__)

MAX_TASKS = 100_000
JSON = (".json", ".jsonl", ".ndjson")
# Where in its file a task is, and its fields.
Entry = tuple[str, dict[str, Any]]


def read_tasks(
    path: Path,
    check: Callable[[Task], Task],
    no_answers: bool = False,
    split: str | None = None,
    may_be_log: bool = True,
) -> list[Task]:
    """Return the tasks of a file or of one split, or raise InputError for the first bad row.

    `check` returns the task to keep in place of the one that it is given.
    """
    entries = _read_entries(path, no_answers)
    rows = [fields for _, fields in entries]
    for row in rows:
        if name := row.pop("db_id", None):
            row |= _database_beside(path, name)
    beside = {plain(name) for row in rows for name in row.pop(BESIDE_OUTPUT, ())}
    if beside and may_be_log:
        _refuse_log(path, beside, rows)
    for what in drop_unrelated(rows):
        log.warning(f"{path}: not used: {what}.")
    if (first := read_indices(rows)) is not None:
        log.warning(f"{path}: each answer is read as the number of a choice, counted from {first}.")
    tasks: dict[str, Task] = {}
    places: dict[str, str] = {}
    repeats = []
    for place, fields in _in_split(path, entries, split):
        with at_place(f"{path}, {place}"):
            task = check(_task(fields, no_answers))
            if earlier := tasks.get(task.id):
                if task.model_copy(update={"tags": earlier.tags}) != earlier:
                    what = f"the id {task.id!r}" if "id" in fields else "the same question"
                    raise InputError(f"{what} is already used on {places[task.id]}")
                repeats.append(place)
                task = task.model_copy(update={"tags": [*dict.fromkeys(earlier.tags + task.tags)]})
        places.setdefault(task.id, place)
        tasks[task.id] = task
    if repeats:
        log.warning(
            f"{path}: not used: {len(repeats):,} repeats of earlier tasks, such as {repeats[0]}."
        )
    return list(tasks.values())


def split_names(path: Path) -> set[str]:
    return {
        plain(str(fields.get("split", ""))) for _, fields in _read_entries(path, no_answers=True)
    }


def _read_entries(path: Path, no_answers: bool) -> list[Entry]:
    check_size(path)
    if path.suffix.lower() not in JSON + DELIMITED + WORKBOOKS:
        raise InputError(f"{path}: save questions as .csv, .tsv, .xlsx, .json or .jsonl")
    reader = read_json if path.suffix.lower() in JSON else read_rows
    entries = list(islice(reader(path, no_answers), MAX_TASKS + 1))
    if len(entries) > MAX_TASKS:
        raise InputError(f"{path}: more than the limit of {MAX_TASKS:,} tasks")
    if not entries:
        raise InputError(f"{path}: no tasks")
    return entries


def _refuse_log(path: Path, names: set[str], rows: list[dict[str, Any]]) -> None:
    if sign := sign_of_a_log(names, rows):
        raise InputError(
            f"{path}: its outputs look like logged replies, since {sign}. To leave them out, give "
            "--no-answers. If they are the right answers, name their column `answer`."
        )
    log.warning(f"{path}: its outputs are read as the right answers. For a log, give --no-answers.")


def _in_split(path: Path, entries: list[Entry], split: str | None) -> list[Entry]:
    names = [plain(str(fields.pop("split", ""))) for _, fields in entries]
    if split is None:
        return entries
    if plain(split) not in names:
        known = ", ".join(sorted(set(names) - {""})[:10]) or "none"
        raise InputError(f"{path}: no task has {split!r} in a column `split`. Its splits: {known}.")
    return [entry for entry, name in zip(entries, names, strict=True) if name == plain(split)]


def _task(fields: dict[str, Any], no_answers: bool) -> Task:
    if "question" not in fields:
        raise InputError("question: missing")
    if not (no_answers or fields.keys() & TRUTHS):
        raise InputError(f"answer: missing. {NO_ANSWERS}")
    fields = normalise(fields)
    try:
        # Half of a surrogate pair would fail only when the episode is saved.
        json.dumps(fields, ensure_ascii=False).encode()
        asked = [fields["question"], fields.get("follow_ups") or []]
        default = fingerprint([*asked, fields["choices"]] if fields.get("choices") else asked)
        return Task.model_validate({"id": default} | fields)
    except ValidationError as error:
        raise InputError(explain(error)) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"not readable: {error}") from error


# In each field, a name on an earlier line wins over one on a later line.
ALIASES = {
    "question": (
        "question",
        "questions questiontext userinput inputsquestion inputquestion "
        "問題 问题 題目 题目 提問 提问 問句 问句",
        "prompt query q 提示詞 提示词",
        "input messages problem task 輸入 输入",
    ),
    "answer": (
        "expectedanswer correctanswer goldanswer referenceanswer groundtruth "
        "標準答案 标准答案 正確答案 正确答案 參考答案 参考答案 預期答案 预期答案 期望答案",
        "answer",
        "answers finalanswer outputsanswer outputanswer expected expectedoutput "
        "expectedresult gold 答案 解答 預期結果 预期结果",
        "target ideal a 回答",
        "reference output 輸出 输出",
    ),
    "id": ("id", "taskid questionid qid 編號 编号 題號 题号", "序號 序号"),
    "grader": ("grader", "scorer grading 評分器 评分器 評分方式 评分方式"),
    "tags": ("tags", "tag 標籤 标签"),
    "group": ("group", "template 群組 群组 組別 组别 分組 分组"),
    "distractors": ("distractors", "distractor wronganswers 干擾項 干扰项 錯誤答案 错误答案"),
    "forbidden_text": ("forbiddentext",),
    "follow_ups": ("followups", "followup 追問 追问"),
    "also_accepted": ("alsoaccepted", "acceptedanswers answeraliases otheranswers 其他答案"),
    "rubric": ("rubric", "criteria 評分標準 评分标准"),
    "answer_sql": ("answersql", "goldsql expectedsql"),
    "choices": ("choices", "options 選項 选项"),
    "calls": ("calls", "expectedcalls expectedtoolcalls", "expectedtools referencetoolcalls"),
    "match": ("match",),
    "approval": ("approval", "approve"),
    "configurable": ("configurable",),
    "split": ("split",),
}
RANKS = {
    alias: (field, rank)
    for field, lines in ALIASES.items()
    for rank, line in enumerate(lines)
    for alias in line.split()
}
LISTS = ("tags", "distractors", "follow_ups", "also_accepted", "choices", "forbidden_text")
# Fields that a cell holds as JSON, each with an example.
STRUCTURES = {
    "forbidden": '[{"tool": "refund"}]. For banned words, name the column `forbidden_text`',
    "setup": '{"nuts": 40}',
    "state": '{"nuts": 35}',
}
# A file that has one of these needs no answers.
TRUTHS = {"answer", "also_accepted", "rubric", "answer_sql", "calls"}
# In an entry whose answer is from a column `output`, the names of all its columns.
BESIDE_OUTPUT = "beside output"
# The keys that a near miss is taken to mean. Short ones resemble too many words.
SPELT = [name for name in Task.model_fields if name not in ("calls", "match", "approval")]
ASSERTION = re.compile(r"__expected\d*")
OPTION = re.compile(r"(?:option|choice|選項|选项)?([a-z])")
QUERY = re.compile(r"\s*(?:select|with)\s", re.IGNORECASE)


@lru_cache(maxsize=256)
def plain(name: str) -> str:
    """Return the name without case, spaces, punctuation or a remark in brackets."""
    return re.sub(r"(?<=.)\(.*\)|[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def is_trace(names: Iterable[str]) -> bool:
    return not TRACE_KEYS.isdisjoint(map(plain, names))


@lru_cache(maxsize=256)
def match_fields(names: tuple[str, ...], no_answers: bool = False) -> dict[str, int]:
    """Return, for each field, the index of the name that holds it."""
    taken = {
        *option_columns(names),
        *(at for at, name in enumerate(names) if ASSERTION.fullmatch(name)),
    }
    keys = [(at, plain(name)) for at, name in enumerate(names) if at not in taken]
    if is_trace(names):
        keys = [(at, key) for at, key in keys if not key.startswith(OUTPUT_KEYS)]
    elif no_answers:
        keys = [(at, key) for at, key in keys if key not in OUTPUT_KEYS]
    ranked = sorted((*RANKS[key], at) for at, key in keys if key in RANKS)
    best: dict[str, tuple[int, int]] = {}
    for field, rank, at in ranked:
        top, first = best.setdefault(field, (rank, at))
        if first != at and (top == rank or plain(names[at]) == "answer"):
            raise InputError(
                f"{names[first]!r} and {names[at]!r} could both be the {field}: rename one"
            )
    return {field: at for field, (_, at) in best.items()}


@lru_cache(maxsize=256)
def option_columns(names: tuple[str, ...]) -> list[int]:
    """Return the indices of the names A, B and so on, if there are two or more."""
    letters = {
        found[1]: at for at, name in enumerate(names) if (found := OPTION.fullmatch(plain(name)))
    }
    columns = [letters[letter] for letter in takewhile(letters.__contains__, ascii_lowercase)]
    return columns if len(columns) > 1 else []


def _other_columns(row: dict[str, Any], fields: dict[str, Any]) -> set[str]:
    """Add to `fields` what takes several columns, or a look at the value. Return those columns."""
    names = tuple(row)
    options = [names[at] for at in option_columns(names)]
    texts = [row[name] for name in options]
    while texts and texts[-1] in ("", None):
        texts.pop()
    if texts:
        fields["choices"] = texts
    assertions = [name for name in names if ASSERTION.fullmatch(name)]
    if len(given := [str(row[name]) for name in assertions if row[name]]) > 1:
        raise InputError("a task has one grader, so keep one of its __expected cells")
    if given and not fields.get("answer"):
        fields.pop("answer", None)
        fields |= from_assertion(given[0])
    # As Spider and BIRD name their queries.
    queries = [
        name
        for name in names
        if plain(name) in ("query", "sql") and row[name] != fields.get("question")
        if QUERY.match(str(row[name])) and not TRUTHS & fields.keys()
    ]
    if queries:
        fields["answer_sql"] = row[queries[0]]
    if "also_accepted" in fields and "answer" not in fields:
        accepted = fields.pop("also_accepted")
        fields["answer"] = (
            split_list("also_accepted", accepted, "") if isinstance(accepted, str) else accepted
        )
    return {*options, *assertions, *queries, *_database_columns(row, fields)}


def _database_columns(row: dict[str, Any], fields: dict[str, Any]) -> set[str]:
    """Read Spider's and BIRD's `db_id` and `evidence` into `fields`. Return those columns."""
    names = {plain(name): name for name in row if plain(name) in ("dbid", "evidence")}
    if "answer_sql" not in fields or "dbid" not in names:
        return set()
    fields["db_id"] = str(row[names["dbid"]])
    # BIRD's questions cannot be answered without the definitions in its evidence.
    hint = row[names["evidence"]] if "evidence" in names else None
    if hint and isinstance(asked := fields.get("question"), str) and asked.strip():
        fields["question"] = f"{asked}\nHint: {hint}"
    return set(names.values())


def _split_lists(fields: dict[str, Any]) -> None:
    for field in LISTS:
        if isinstance(text := fields.get(field), str):
            fields[field] = split_list(field, text, str(fields.get("answer", "")))


def split_list(field: str, text: str, answer: str) -> Sequence[object]:
    """Split a list that was written in one cell."""
    if text.startswith("["):
        with suppress(ValueError, RecursionError):
            return list(json.loads(text, parse_int=str, parse_float=str))
        if field in ("choices", "also_accepted") and isinstance(items := read_literal(text), list):
            return list(map(str, items))
    if field in ("follow_ups", "choices", "also_accepted", "forbidden_text"):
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


def read_json(path: Path, no_answers: bool) -> Iterator[Entry]:
    ignored: set[str] = set()
    for place, item in json_items(path, decode(path)):
        with at_place(f"{path}, {place}"):
            if not isinstance(item, dict):
                raise InputError('expected one task, such as {"question": "...", "answer": "..."}')
            fields = _fields(item, ignored, no_answers)
        yield place, fields
    if ignored:
        log.warning(f"{path}: keys not used: {', '.join(map(repr, sorted(ignored)[:10]))}")


def _database_beside(path: Path, name: str) -> dict[str, Any]:
    """Return a task's `data`, if its database is where Spider's or BIRD's download has it."""
    for folder in ("database", "dev_databases", "train_databases"):
        file = f"{folder}/{name}/{name}.sqlite"
        if re.fullmatch(r"\w+", name) and (path.parent / file).is_file():
            return {"data": [file]}
    return {}


def json_items(path: Path, text: str) -> Iterator[tuple[str, object]]:
    """Yield each task of a JSON document or of JSON Lines, with its place."""
    text = re.sub(r"\r\n?", "\n", text)
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=Numeral)
    line, start, end = 1, 0, 0
    while (space := SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        first, start = end == 0, space.end()
        try:
            value, end = decoder.raw_decode(text, start)
            tasks = _listed(value) if first and not text[end:].strip() else None
        except json.JSONDecodeError as error:
            # A line that is cut short is only noticed on the next.
            at = error.lineno if path.suffix.lower() == ".json" else line
            column = f" at column {error.colno}" if at == error.lineno else ""
            raise InputError(f"{path}, line {at}: not JSON{column}: {error.msg}") from error
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: not readable: {error}") from error
        if tasks is not None:
            yield from ((f"task {number}", task) for number, task in enumerate(tasks, 1))
        else:
            yield f"line {line}", value


def _listed(document: object) -> list[object] | None:
    if isinstance(document, dict) and "question" not in document:
        fields = match_fields(tuple(document))
        asked = list(document.values())[fields["question"]] if "question" in fields else []
        if fields.keys() & TRUTHS or (isinstance(asked, list) and any(map(is_message, asked))):
            return None  # It is one task, and its list is of messages.
        lists = [v for v in document.values() if v and type(v) is list and type(v[0]) is dict]
        return lists[0] if len(lists) == 1 else None
    return document if isinstance(document, list) else None


def _fields(item: dict[str, Any], ignored: set[str], no_answers: bool) -> dict[str, Any]:
    if is_trace(item) and "outputs" in item:
        ignored.add("outputs")
        del item["outputs"]
    item = flatten(item, match_fields(tuple(k for k in item if not isinstance(item[k], dict))))
    names = tuple(item)
    keys = {field: names[at] for field, at in match_fields(names, no_answers).items()}
    fields = {
        field: item[key] if field in ("approval", "configurable") else _as_text(item[key])
        for field, key in keys.items()
    }
    fields = {field: value for field, value in fields.items() if value is not None}
    for key in item.keys() - keys.values() - _other_columns(item, fields):
        if key == "reference" and isinstance(item[key], str):
            ignored.add(key)  # A citation, and not a list of calls.
        elif key in Task.model_fields:
            fields[key] = item[key]
        elif meant := _misspelt(key):
            raise InputError(f"{key}: unknown key. Write {meant!r}, or a name less like it.")
        else:
            ignored.add(key)
    _split_lists(fields)
    if plain(keys.get("answer", "")) in OUTPUT_KEYS:
        fields[BESIDE_OUTPUT] = names
    # Exports write an empty cell as null or "".
    return {
        field: value
        for field, value in fields.items()
        if value is not None and (value != "" or field in ("question", "answer"))
    }


@lru_cache(maxsize=256)
def _misspelt(key: str) -> str | None:
    return next(iter(get_close_matches(key.lower(), SPELT, 1, 0.8)), None)


def _as_text(value: object, depth: int = 2) -> object:
    match value:
        case Numeral():
            return value.text
        case bool() | int():
            return json.dumps(value)
        case list() if depth:
            return [_as_text(part, depth - 1) for part in value]
    return value


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"{key}: given twice")
    return row


FORMULA_ERROR = re.compile(r"#(N/A|(DIV/0|VALUE|REF|NUM|NULL|SPILL)!|NAME\?)")
MMLU_HEADER = Row(0, ["question", "A", "B", "C", "D", "answer"])


def read_rows(path: Path, no_answers: bool) -> Iterator[Entry]:
    sheets = [sheet for sheet in read_sheets(path) if sheet.top]
    headed = [(sheet, _header(sheet)) for sheet in sheets]
    if no_answers and not any(header for _, header in headed):
        headed = [(sheet, _header(sheet, bare=True)) for sheet in sheets]
    if sheets and not any(header for _, header in headed):
        is_bare = any(_header(sheet, bare=True) for sheet in sheets)
        widest = max(sheets[0].top[:5], key=lambda row: sum(map(bool, row.cells)))
        raise InputError(
            f"{sheets[0].place}: no row names the columns 'question' and 'answer'. "
            f"Row {widest.number} has {', '.join(repr(cell[:30]) for cell in widest.cells[:8])}."
            + (f" {NO_ANSWERS}" if is_bare else "")
        )
    for sheet, header in headed:
        if header:
            prefix = f"sheet {sheet.name!r}, " if len(sheets) > 1 else ""
            yield from _entries(sheet, header, prefix, no_answers)
        else:
            log.warning(f"{sheet.place}: not used, as it has no question and answer columns.")


def _header(sheet: Sheet, bare: bool = False) -> Row | None:
    if _is_mmlu(sheet.top):
        return MMLU_HEADER
    for row in sheet.top:
        keys = set(map(plain, row.cells)) - ({"a"} if option_columns(tuple(row.cells)) else set())
        named = {RANKS[key][0] for key in keys if key in RANKS}
        has_query = "sql" in keys or {"question", "query"} <= keys
        has_truth = named & TRUTHS or has_query or any(map(ASSERTION.fullmatch, row.cells))
        if "question" in named and (has_truth or bare):
            return row
    return None


def _is_mmlu(rows: list[Row]) -> bool:
    """Say whether every row is a question, four choices and a letter, with no id before them."""
    return any(len(row.cells[0].split()) > 2 for row in rows) and all(
        re.fullmatch(r"[A-D],*", ",".join(row.cells[len(MMLU_HEADER.cells) - 1 :])) for row in rows
    )


def _entries(sheet: Sheet, header: Row, prefix: str, no_answers: bool) -> Iterator[Entry]:
    with at_place(f"{sheet.place}, row {header.number}"):
        columns = match_fields(tuple(header.cells), no_answers)
    unused = dict.fromkeys(
        n for at, n in enumerate(header.cells) if n and at not in columns.values()
    )
    rows: dict[int, dict[str, Any]] = {}
    # By column, and then by row.
    structures: dict[int, dict[int, str]] = {
        at: {} for at, name in enumerate(header.cells) if plain(name) in STRUCTURES
    }
    for number, cells in sheet.below(header):
        fields: dict[str, Any] = {field: cells[at] for field, at in columns.items() if cells[at]}
        # People number their rows, or fill a grader down, further than they have questions.
        if "question" not in fields and "answer" not in fields:
            continue
        with at_place(f"{sheet.place}, row {number}"):
            for name in _other_columns(dict(zip(header.cells, cells, strict=False)), fields):
                unused.pop(name, None)
            for field, text in fields.items():
                if isinstance(text, str) and FORMULA_ERROR.fullmatch(text):
                    raise InputError(f"{field}: holds the error {text}")
        if header is MMLU_HEADER and re.fullmatch("[A-D]", letter := fields.get("answer", "")):
            fields["answer"] = name_choice("ABCD".index(letter), cells[1:5])
        if "answer" in columns and plain(header.cells[columns["answer"]]) in OUTPUT_KEYS:
            fields[BESIDE_OUTPUT] = header.cells
        rows[number] = fields
        for at, filled in structures.items():
            if cells[at]:
                filled[number] = cells[at]
        if len(rows) > MAX_TASKS:
            break  # One too many is enough for the file to be refused.
    for name in _read_structures(sheet, header, structures, rows):
        unused.pop(name, None)
    if unused:
        log.warning(f"{sheet.place}: columns not used: {', '.join(map(repr, list(unused)[:10]))}")
    # It is kept, since a list of words to translate may end so.
    if rows and TOTAL.fullmatch(rows[last := max(rows)].get("question", "")):
        log.warning(f"{sheet.place}, row {last}: if this is a total, delete it. It runs as a task.")
    standardise(sheet, rows)
    for number, fields in rows.items():
        _split_lists(fields)
        yield f"{prefix}row {number}", fields


def _read_structures(
    sheet: Sheet, header: Row, columns: dict[int, dict[int, str]], rows: dict[int, dict[str, Any]]
) -> list[str]:
    """Read the columns that hold JSON into `rows`, each whole or not at all. Return their names."""
    names: dict[str, str] = {}
    for at, cells in columns.items():
        name, field = header.cells[at], plain(header.cells[at])
        # Plain words under `state` or `setup` are likely notes, but a ban is never dropped.
        if not any(field == "forbidden" or cell.startswith("{") for cell in cells.values()):
            continue
        if field in names:
            raise InputError(
                f"{sheet.place}, row {header.number}: {names[field]!r} and {name!r} could both be "
                f"`{field}`: rename one"
            )
        names[field] = name
        for number, cell in cells.items():
            if not isinstance(value := read_literal(cell), dict | list):
                raise InputError(
                    f"{sheet.place}, row {number}: {name}: write JSON, such as {STRUCTURES[field]}"
                )
            rows[number][field] = [value] if field == "forbidden" and type(value) is dict else value
    return list(names.values())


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
        if not isinstance(fields.get("answer"), Number | list | None)
        and "choices" not in fields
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
