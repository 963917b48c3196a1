"""The `rows` grader, which grades by execution: the query that is given, or one that was run.

Each query's result is compared with the expected one once, and the record keeps the outcome. So a
verdict needs no database, and is the same when the run is rescored.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import islice, product
from typing import Any, Literal

from patternbench.graders.auto.reply import abstains
from patternbench.graders.auto.text import HAN, fold
from patternbench.graders.base import AnswerKey, Verdict
from patternbench.graders.lists import is_bare_list
from patternbench.graders.rows import expected_rows, read_result
from patternbench.records.answers import MARKER, final_answer
from patternbench.records.episode import EpisodeRecord, QueryResult, split_thinking
from patternbench.records.labels import tool_calls
from patternbench.records.task import Task

Rows = Sequence[Sequence[str]]
_COMMENTS = r"(?:\s|--[^\n]*\n|/\*.*?\*/)*+"
_WITH = r"with\s+(?:recursive\s+)?\S+\s*(?:\([^()]*\)\s*)?as\s*\("
_STARTS = rf"(?is:{_COMMENTS}\(*(?:select\b|from\b|{_WITH}))"
_QUERY = re.compile(
    rf"```(?:\w*\n|(?i:sql) )?(?P<fenced>(?={_STARTS}).*?)(?:```|\Z)"
    rf"|`(?P<inline>(?i:select\s|{_WITH})[^`]+)`"
    # A bare query ends at a semicolon, a blank line or a line of prose.
    rf"|(?P<bare>(?:\bSELECT\s|\b(?i:{_WITH})|(?:^|(?<=: ))[Ss]elect\s(?=.{{0,500}}?\bfrom\s))"
    rf"(?:'[^'\n]*'|.)*?)(?:;|\.?(?=\n\s*\n|\n(?:[A-Z][a-z]+(?: [a-z]|:)|[{HAN}])|\s*\Z))",
    re.DOTALL | re.MULTILINE,
)
_CUT = re.compile(r"\n\(cut: more rows follow these (\d+);.*\Z")
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.(\d+))?")
# How many ways of pairing columns with the same values are tried.
_MOST_PAIRINGS = 5000


@dataclass(frozen=True)
class RowsGrader:
    key: AnswerKey

    def __post_init__(self) -> None:
        self.key.refuse_argument()
        expected_rows(self.key)

    def accepts(self, reply: str, results: Sequence[QueryResult] = ()) -> bool | None:
        by_query = {result.query: result for result in results}
        ran = [(by_query.get(query), shown) for query, shown in _queries_run(self.key.steps)]
        right = [(result, shown) for result, shown in ran if result and result.match == "same"]
        if any(_echoes(reply, shown) for _, shown in right):
            return True
        answer = final_answer(reply)
        if (given := _queries_given(reply)) and answer.strip() != self.key.expected:
            return self._with_query(answer, given, by_query)
        cuts = [int(cut[1]) for _, shown in right if (cut := _CUT.search(shown))]
        reading = read_result(self.key, answer, [*cuts, *(result.rows for result, _ in right)])
        # The model cannot list rows that it was not shown.
        if right and reading.consistent and (reading.verdict is None or cuts):
            return True if reading.specific or ran[-1] in right else None
        wrong = [shown for result, shown in ran if result and result.match == "other"]
        if not reading.verdict and any(_echoes(reply, shown) for shown in wrong):
            return False
        is_known = self.key.steps is not None and all(result for result, _ in ran)
        has_result = any(result and result.match != "other" for result, _ in ran)
        # With no query at all, a single value may still be there in other words.
        is_owed = wrong or re.search(r"\n| \| ", self.key.expected)
        if is_known and is_owed and not (has_result or reading.complete or reading.verdict):
            return False  # Neither a query nor the answer has the rows.
        return reading.verdict

    def _with_query(
        self, answer: str, given: list[str], by_query: dict[str, QueryResult]
    ) -> bool | None:
        """Grade an answer that has a query, and perhaps says what its result is."""
        results = [by_query[query] for query in given if query in by_query]
        told = replace(self.key, question="\n".join([self.key.question, *given]))
        (before, *_, prose), counts = _QUERY.split(answer), [result.rows for result in results]
        reading, opening = (read_result(told, text, counts) for text in (prose, before))
        # The result may come first, as in "There are 42. I ran ...".
        has_figure = opening.names_others and re.search(r"\d", before)
        if before.strip() and not reading.specific and (opening.specific or has_figure):
            prose, reading = before, opening
        if reading.verdict and prose.strip():
            return True
        matches = {result.match == "same" for result in results}
        if len(results) < len(given) or len(matches) > 1:
            return None
        if matches == {False}:
            return reading.verdict if reading.complete else False
        if reading.verdict is False and (reading.specific or abstains(fold(prose).lower())):
            return False
        return None if reading.verdict is False and reading.names_others else True

    def __call__(self, task: Task, record: EpisodeRecord) -> Verdict:
        if (correct := self.accepts(record.answer or "", record.queries)) is None:
            return Verdict(None, unsure=True)
        answer = final_answer(record.answer or "").strip()
        is_bare = _QUERY.fullmatch(answer) or is_bare_list(fold(answer), fold(self.key.expected))
        return Verdict(correct, lenient=correct and not is_bare)


def unrun_queries(task: Task, record: EpisodeRecord) -> list[str]:
    """Return the queries that the verdict may rest on, and whose results the record lacks."""
    if not task.answer_sql or task.grader.strip().lower() != "rows":
        return []
    replies = [record.answer or "", *(attempt.answer for attempt in record.attempts)]
    queries = [query for query, _ in _queries_run(tool_calls(record))]
    queries += [query for reply in replies for query in _queries_given(reply)]
    known = {result.query for result in record.queries}
    return [query for query in dict.fromkeys(queries) if query not in known]


def run_queries(task: Task, record: EpisodeRecord, run: Callable[[str], Rows | None]) -> None:
    """Add those results to the record. `run` returns None for a query that fails."""
    if (queries := unrun_queries(task, record)) and (expected := run(task.answer_sql)) is not None:
        for query in queries:
            rows = run(query)
            match = "other" if rows is None else compare(expected, rows)
            result = QueryResult(query=query, match=match, rows=len(rows or []))
            record.queries = [*record.queries, result]


def _queries_run(steps: list[dict[str, Any]] | None) -> list[tuple[str, str]]:
    """Return each query that worked, with what the model saw. An agent's own tool counts too."""
    return [
        (value.strip(), step["result"])
        for step in steps or []
        for value in step["arguments"].values()
        if not step["error"] and isinstance(value, str) and re.match(_STARTS, value)
    ]


def _queries_given(reply: str) -> list[str]:
    """Return the queries that begin in the marked answer, which a blank line would cut short."""
    answer, reply = final_answer(reply), split_thinking(reply)[1]
    if not (count := len(_QUERY.findall(answer))):
        return []
    found = islice(_QUERY.finditer(reply, max(0, reply.rfind(answer))), count)
    whole = answer.count("```") % 2
    return [m[m.lastgroup or 0].strip() for m in (found if whole else _QUERY.finditer(answer))]


def _echoes(reply: str, shown: str) -> bool:
    """Say whether the answer is a result as the tool showed it, with or without its header."""
    reply = split_thinking(reply)[1]
    answers = {reply, final_answer(reply), *(reply[m.end() :] for m in MARKER.finditer(reply))}
    tables = {shown, _CUT.sub("", shown)}
    tables |= {table.split("\n", 1)[-1] for table in tables}
    return not {text.strip() for text in answers}.isdisjoint(text.strip() for text in tables)


def compare(expected: Rows, given: Rows) -> Literal["same", "wider", "other"]:
    """Compare two results as sets of rows, with the columns in any order."""
    if not expected or not given:
        return "other" if expected or given else "same"
    theirs = list(zip(*given, strict=True))
    candidates = []
    for column in zip(*expected, strict=True):
        pairs = enumerate(_rounded_alike(column, other) for other in theirs)
        candidates.append([(place, a, b) for place, (a, b) in pairs if set(a) == set(b)])
    for pairing in islice(product(*candidates), _MOST_PAIRINGS):
        places, wanted, got = zip(*pairing, strict=True)
        is_same = set(zip(*wanted, strict=True)) == set(zip(*got, strict=True))
        if is_same and len(set(places)) == len(places):
            return "same" if len(places) == len(theirs) else "wider"
    return "other"


def _rounded_alike(*columns: Sequence[str]) -> list[list[str | Decimal]]:
    """Round numbers as the coarser column has them, but to three digits or two places at least."""
    step = Decimal(1).scaleb(-min(map(_places, columns)))

    def rounded(cell: str) -> str | Decimal:
        if not _NUMBER.fullmatch(cell):
            return cell
        wide = Context(prec=len(cell) - step.adjusted() + 1)
        return Decimal(cell).quantize(step, ROUND_HALF_UP, wide) or Decimal(cell)

    return [list(map(rounded, column)) for column in columns]


def _places(column: Sequence[str]) -> int:
    numbers = [match for cell in column if (match := _NUMBER.fullmatch(cell))]
    places = max((len(match[1] or "") for match in numbers), default=0)
    has_three_digits = all(abs(Decimal(match[0])) >= 10 for match in numbers)
    return 1 if places == 1 and has_three_digits else max(places, 2)
