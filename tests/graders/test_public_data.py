"""Agreement of the graders with public data. `pytest -s` prints the figures."""

import json
import os
from collections import Counter
from itertools import pairwise
from pathlib import Path

import evouna
import pytest

from patternbench.graders import grade


@pytest.fixture
def data():
    if not (folder := os.environ.get("PATTERNBENCH_DATASETS")):
        pytest.skip("PATTERNBENCH_DATASETS does not name the public data")
    return Path(folder)


def lines(path):
    return path.read_text(encoding="utf-8").splitlines()


def share(title, misses, total):
    print(f"\n{title}: {total - len(misses)} of {total}; first misses: {misses[:12]}")
    return 1 - len(misses) / total


@pytest.mark.parametrize(("last_line", "floor"), [(True, 0.995), (False, 0.99)])
def test_gsm8k_verdicts(data, last_line, floor):
    misses, total = [], 0
    for row in map(json.loads, lines(data / "gsm8k/example_model_solutions.jsonl")):
        gold = row["ground_truth"].rpartition("A: ")[2]
        for model in (value for value in row.values() if isinstance(value, dict)):
            answer = model["solution"] if last_line else model["solution"].split("\nA: ")[0]
            total += 1
            if grade(answer, gold, question=row["question"]) != model["is_correct"]:
                misses.append((gold, model["is_correct"], answer[-90:]))
    assert share(f"GSM8K, last line {last_line}", misses, total) >= floor


@pytest.mark.parametrize("with_question", [True, False])
def test_number_agrees_with_every_gsm8k_verdict(data, with_question):
    verdicts = [
        grade(model["solution"], row["ground_truth"].rpartition("A: ")[2], "number", question=asked)
        == model["is_correct"]
        for row in map(json.loads, lines(data / "gsm8k/example_model_solutions.jsonl"))
        for asked in [row["question"] if with_question else ""]
        for model in row.values()
        if isinstance(model, dict)
    ]
    assert verdicts == [True] * 1200


def test_list_on_wikitablequestions(data):
    rows = [line.split("\t") for line in lines(data / "wtq/data/pristine-unseen-tables.tsv")[1:]]
    misses = []
    for _, question, _, gold in rows:
        items = ", ".join(reversed(gold.split("|")))
        answers = [f"I found these: {items}.", f"{items}, Zanzibar"]
        if [grade(a, gold, "list", question=question) for a in answers] != [True, False]:
            misses.append(gold)
    assert share("list, reversed and with one more item", misses, len(rows)) == 1


@pytest.fixture(params=["hotpotqa", "wtq"])
def golds(request, data):
    if request.param == "wtq":
        rows = [line.split("\t") for line in lines(data / "wtq/data/pristine-unseen-tables.tsv")]
        return [(row[1], row[3]) for row in rows[1:]]
    rows = json.loads((data / "hotpotqa/hotpot_dev_distractor_200.json").read_bytes())
    return [(row["question"], row["answer"]) for row in rows]


FORMS = [
    "{}",
    "The answer is {}.",
    "From what I found, it is **{}**.",
    "Answer: {}\nI read the table twice, and row 7 agrees.",
]


@pytest.mark.parametrize("form", FORMS)
def test_gold_answers_are_right(golds, form):
    misses = [
        gold
        for question, gold in golds
        if not grade(form.format(gold.replace("|", ", ")), gold, question=question)
    ]
    assert share(form, misses, len(golds)) == 1


def test_the_next_questions_answer_is_wrong(golds):
    pairs = [(q, a, b) for (q, a), (_, b) in pairwise(golds) if a != b]
    verdicts = [(a, b, grade(f"It is {b}.", a, question=q)) for q, a, b in pairs]
    assert not [one for one in verdicts if one[2]]
    assert share("Another answer", [one for one in verdicts if one[2] is None], len(pairs)) >= 0.9


def test_evouna_verdicts(data):
    held_out = list(evouna.answers(data, evouna.HELD_OUT))
    counts = Counter((evouna.verdict(one), one.right) for one in held_out)
    sure = len(held_out) - counts[None, True] - counts[None, False]
    agreed = counts[True, True] + counts[False, False]
    print(f"\nsure of {sure} of {len(held_out)}, and agrees on {agreed}: {counts}")
    assert sure >= 0.6 * len(held_out)
    assert agreed >= 0.97 * sure
