"""Read the shapes that other tools give their questions: nesting, messages, lists, assertions."""

import ast
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from string import ascii_uppercase
from typing import Any

from patternbench.errors import InputError
from patternbench.graders.choice import named_by

Fields = dict[str, Any]
MOST_ALTERNATIVES = 256
MATCHES = {
    "superset": "any_order",
    "any": "any_order",
    "ordered": "in_order",
    "unordered": "only",
    "strict": "exact",
}
ROLES = {"human": "user", "developer": "system", "ai": "assistant", "function": "tool"}
CALL_KEYS = {
    "name": "tool",
    "args": "arguments",
    "input_parameters": "arguments",
    "inputParameters": "arguments",
}
# What DeepEval and LangChain store with a call, apart from the call itself.
CALL_NOTES = ("description", "reasoning", "output", "type", "id")
# promptfoo's assertions that no grader here stands for.
OTHER_ASSERTIONS = (
    r"(?:not-[\w-]+|is-[\w-]+|contains-[\w-]+|icontains-all|javascript|python|fn|eval|file|similar"
    r"|latency|cost|levenshtein|rouge-\w|bleu|perplexity[\w-]*|webhook|classifier|moderation"
    r"|model-graded-[\w-]+|answer-relevance|context-[\w-]+|g-eval|select-best)"
    r"(?:\([\d.]+\))?(?::|$)"
)


def flatten(item: Fields, present: Collection[str]) -> Fields:
    """Lift what other tools nest, for the fields that are not `present` at the top."""
    flat = dict(item)
    nests = {"inputs": "question", "input": "question", "outputs": "answer", "vars": "question"}
    for key, field in nests.items():
        if field not in present and isinstance(inner := item.get(key), dict):
            del flat[key]
            flat = ({field: next(iter(inner.values()))} if len(inner) == 1 else inner) | flat
    return flat


def drop_unrelated(rows: Sequence[Fields]) -> Iterator[str]:
    """Remove logged replies, and what only has the name of `choices` or `calls`, and say why."""
    if logged := sum(map(_drop_replies, rows)):
        yield f"the logged replies in {logged:,} rows"
    offered = [row for row in rows if "choices" in row and "answer" in row]
    if 2 * sum(map(_answers_a_choice, offered)) < len(offered):
        dropped = [row.pop("choices") for row in offered]
        if any(dropped):
            yield "its choices, options or columns A and B, as most answers are not among them"
    notes = [row for row in rows if "answer" in row and not _is_structure(row.get("calls", []))]
    for row in notes:
        del row["calls"]
    if notes:
        yield f"`calls` in {len(notes):,} rows, where it is no JSON list"


def _drop_replies(row: Fields) -> bool:
    """Keep what was asked of a row's messages. Say whether anything else was there."""
    if not (messages := _messages(row.get("question"))):
        return False
    asked = [at for at, message in enumerate(messages) if not _is_reply(message)]
    # An expected answer may rest on the replies before the last question, so they stay, and
    # the row is refused.
    kept = range(max(asked, default=-1) + 1) if row.get("answer") else asked
    row["question"] = [messages[at] for at in kept]
    return len(kept) < len(messages)


def _messages(question: object) -> list[Fields]:
    """Return the messages of a question, as a cell or a chat request holds them, if it has any."""
    if isinstance(question, str) and question.startswith(("[", "{")):
        question = read_literal(question)
    if isinstance(question, dict):
        question = question.get("messages")
    return question if isinstance(question, list) and all(map(is_message, question)) else []


def is_message(value: object) -> bool:
    return _role(value) in ("system", "user", "assistant", "tool")


def _role(message: object) -> str:
    role = str(message.get("role") or message.get("type")) if isinstance(message, dict) else ""
    role = role.strip().lower()
    return ROLES.get(role, role)


def _is_reply(message: Fields) -> bool:
    return _role(message) in ("assistant", "tool")


def read_indices(rows: Sequence[Fields]) -> int | None:
    """Turn answers that number their choices into letters, if only one way of counting fits all.

    Return the number of the first choice.
    """
    offered = [row for row in rows if row.get("choices") and row.get("answer")]
    given = [(str(row["answer"]), _choices(row["choices"])) for row in offered]
    numbered = [
        (int(answer), choices)
        for answer, choices in given
        if re.fullmatch("1?[0-9]|2[0-6]", answer) and isinstance(choices, list)
    ]
    # Choices may be numbers themselves.
    as_text = sum(str(number) in choices for number, choices in numbered)
    if len(numbered) < len(offered) or 2 * as_text > len(offered):
        return None
    fitting = [
        first
        for first in (0, 1)
        if all(0 <= number - first < len(choices[:26]) for number, choices in numbered)
    ]
    if len(fitting) != 1:
        return None
    for row, (number, choices) in zip(offered, numbered, strict=True):
        row["answer"] = name_choice(number - fitting[0], choices)
    return fitting[0]


def name_choice(index: int, choices: Sequence[object]) -> str:
    """Return a choice's letter, with its text if the letter alone is also a choice."""
    letter = ascii_uppercase[index]
    is_choice = letter in (str(text).strip().upper() for text in choices)
    return f"{letter}. {choices[index]}" if is_choice else letter


def _answers_a_choice(row: Fields) -> bool:
    choices, answer = _choices(row["choices"]), row["answer"]
    if not isinstance(choices, list) or len(choices) < 2:
        return False
    text = str(answer[0] if isinstance(answer, list) and answer else answer).strip().casefold()
    is_index = text in map(str, range(len(choices) + 1))
    is_text = any(str(choice).strip().casefold().endswith(text) for choice in choices)
    options = dict(zip(ascii_uppercase, map(str, choices), strict=False))
    is_several = len(named_by(text.upper(), options)) > 1
    return is_index or is_text or is_several or bool(re.match(r"\(?[a-zａ-ｚ](?:[.)]|$)", text))


def _is_structure(value: object) -> bool:
    return isinstance(value, list | dict) or str(value).lstrip().startswith(("[", "{"))


def normalise(fields: Fields) -> Fields:
    """Return a row's fields in the form that `Task` has."""
    fields = dict(fields)
    if isinstance(fields.get("question"), list):
        fields |= _from_messages(fields["question"])
    if isinstance(fields.get("answer"), list):
        first, *others = _alternatives(fields["answer"], fields.get("grader"))
        fields |= {"answer": first, "also_accepted": [*others, *fields.get("also_accepted", [])]}
    if "choices" in fields:
        fields["choices"] = _choices(fields["choices"])
    if "calls" in fields:
        fields["calls"] = _calls(fields["calls"])
    if isinstance(match := fields.get("match"), str):
        match = re.sub(r"[\s-]+", "_", match.strip().lower())
        fields["match"] = MATCHES.get(match, match)
    if isinstance(text := fields.get("approval"), str):
        is_json = text.strip().lower() in ("true", "false") or text.startswith(("[", "{"))
        fields["approval"] = (
            read_literal(text if text.startswith(("[", "{")) else text.lower()) if is_json else text
        )
    if isinstance(text := fields.get("configurable"), str):
        fields["configurable"] = read_literal(text)
    if "calls" not in fields:
        fields.pop("match", None)
    return fields


def _from_messages(messages: list[Any]) -> Fields:
    texts: dict[str, list[str]] = {"system": [], "user": []}
    for message in messages:
        if (role := _role(message)) not in texts:
            raise InputError(
                "question: give one text, or only system and user messages. An arm writes its own "
                "replies; put worked examples in a suite's suite.toml."
            )
        content = message.get("content")
        parts = content if isinstance(content, list) else [{"text": content}]
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
            raise InputError("question: a message holds something other than text")
        texts[role].append("\n".join(part["text"] for part in parts))
    first, *later = texts["user"] or [""]
    question = "\n\n".join([*texts["system"], first]) if first else ""
    return {"question": question} | ({"follow_ups": later} if later else {})


def _alternatives(answer: list[Any], grader: object) -> list[Any]:
    """Read a list as alternatives, and a list of lists as parts that each have alternatives."""
    parts = [part if isinstance(part, list) else [part] for part in answer]
    if not answer or not all(part and all(isinstance(t, str) for t in part) for part in parts):
        raise InputError("answer: give a text, or a list of the texts that are accepted")
    if str(grader).strip().lower() == "list" or any(isinstance(part, list) for part in answer):
        found = [", ".join(texts) for texts in islice(product(*parts), MOST_ALTERNATIVES + 1)]
        if len(found) > MOST_ALTERNATIVES:
            raise InputError(f"answer: its parts combine in over {MOST_ALTERNATIVES} ways")
        return found
    return answer


def _choices(given: object) -> object:
    if isinstance(given, dict):
        lettered = sorted(map(str.upper, given)) == list(ascii_uppercase[: len(given)])
        given = (
            [given[key] for key in sorted(given, key=str.upper)]
            if lettered
            else given.get("text", given)
        )
    if isinstance(given, list):
        return [
            getattr(text, "text", str(text)) if isinstance(text, int | float) else text
            for text in given
        ]
    return given


def _calls(given: object) -> object:
    calls = read_literal(given) if isinstance(given, str) else given
    if isinstance(calls, dict):
        calls = [calls]
    if not isinstance(calls, list):
        raise InputError(
            'calls: write JSON, such as [{"tool": "refund", "arguments": {"order": "A1"}}]'
        )
    return [_call(call) if isinstance(call, dict) else {"tool": call} for call in calls]


def _call(given: Fields) -> Fields:
    return {
        CALL_KEYS.get(key, key): value
        for key, value in given.items()
        if key not in CALL_NOTES and value is not None
    }


def read_literal(text: str) -> object:
    """Return the value of JSON, or of what pandas writes for a list. None if it is neither."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return None


def from_assertion(cell: str) -> Fields:
    """Read a cell of promptfoo's `__expected`, such as `icontains: jupiter`."""
    kind, colon, text = (part.strip() for part in cell.partition(":"))
    texts = [part.strip() for part in text.split(",")] if kind.endswith("-any") else [text]
    literal = "|".join(re.escape(part).replace("\\ ", " ") for part in texts)
    graders = {
        "equals": "exact",
        "regex": "regex",
        "contains": f"regex:{literal}",
        "contains-any": f"regex:{literal}",
        "icontains": f"regex:(?i){literal}",
        "icontains-any": f"regex:(?i){literal}",
        "starts-with": f"regex:^{literal}",
        "factuality": "judge",
    }
    if colon and kind in graders:
        return {"answer": text, "grader": graders[kind]}
    if colon and kind in ("llm-rubric", "grade"):
        return {"rubric": text}
    if re.match(OTHER_ASSERTIONS, cell):
        raise InputError(
            f"promptfoo's assertion {kind!r} has no grader here. Use {', '.join(graders)} or "
            "llm-rubric, or name a function of your own in a column `grader`."
        )
    return {"answer": cell}
