"""Results for programs and spreadsheets."""

import csv
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from patternbench.analysis import Findings
from patternbench.analysis.gains import tuning_of
from patternbench.records.episode import SCHEMA
from patternbench.report import text
from patternbench.report.advice import advise
from patternbench.report.gains import finding, holdout_notes
from patternbench.report.notes import notes

COLUMNS = [
    *("arm", "suite", "task", "pattern", "model", "protocol", "repeat", "seed", "group", "tags"),
    *("question", "expected", "answer", "correct", "strict", "outcome", "cause", "error", "flags"),
    *("host", "concurrency", "latency_s", "waiting_s", "model_calls", "tool_calls"),
    *("reference_calls", "input_tokens", "output_tokens", "retries", "reloads", "timed"),
]
# What a spreadsheet would run, or would turn into another value, as it does with 007.
NOT_TEXT = re.compile(r"(?!-?(0|[1-9]\d{0,14})(\.\d+)?\Z)(\s*[-=+@＝＋－＠]|\d+\Z)")
ROWS_AT_ONCE = 5000


def _fields(found: Any) -> dict[str, Any]:
    return asdict(found, dict_factory=lambda pairs: {k: v for k, v in pairs if k != "short_name"})


def recommendation(findings: Findings) -> dict[str, Any]:
    return {"text": advise(findings), **_fields(findings.recommendation)} | {
        "limits": findings.limits.model_dump()
    }


def tuning(findings: Findings) -> dict[str, Any]:
    """Accuracies and gains run from 0 to 1. A pattern that was not changed has a gain of 0."""
    arms = [
        gain.search.model_dump()
        | {"untuned": gain.before.accuracy, "tuned": gain.after.accuracy}
        | {"gain_low": gain.low, "gain_high": gain.high, "finding": finding(gain)}
        for gain in findings.gains
    ]
    found = tuning_of(findings.runs)
    holdout = found.model_dump(exclude={"patterns"}) if found else {}
    return {"arms": arms, **holdout, "text": [*holdout_notes(findings), *advise(findings)]}


def summary(findings: Findings) -> dict[str, Any]:
    found = findings.breakdown
    tables = {
        "accuracy_by_shape": findings.shapes.accuracy,
        "accuracy_by_suite": findings.suites.accuracy,
        "accuracy_by_length": findings.lengths.accuracy,
        "tokens_by_length": findings.lengths.tokens,
        "tokens_by_length_lower_bound": findings.lengths.lower_bound,
        "accuracy_under_tokens": found.under_tokens,
        "accuracy_under_seconds": found.under_seconds,
        "accuracy_by_shape_high": findings.shapes.accuracy_high,
        "accuracy_by_suite_high": findings.suites.accuracy_high,
        "accuracy_by_length_high": findings.lengths.accuracy_high,
        "accuracy_under_tokens_high": found.under_tokens_high,
        "accuracy_under_seconds_high": found.under_seconds_high,
        "seconds_by_phase": found.seconds,
        "tokens_by_role": found.tokens_by_role,
        "failures": found.causes,
        "judge": found.judge,
    }
    rows = {name: _rows(table) for name, table in tables.items()}
    return {
        "schema": SCHEMA,
        "recommendation": recommendation(findings),
        "warnings": notes(findings),
        "currency": findings.prices.currency,
        "arms": [
            _fields(arm) | {name: by_arm.get(arm.label, {}) for name, by_arm in rows.items()}
            for arm in findings.arms
        ],
        "comparisons": [asdict(comparison) for comparison in findings.comparisons],
    }


def _rows(table: pd.DataFrame) -> dict[object, dict[str, float]]:
    return {
        label: {
            f"{name:.10g}" if isinstance(name, float) else str(name): value
            for name, value in row.items()
            if pd.notna(value)
        }
        for label, row in table.to_dict("index").items()
    }


def to_json(fields: object) -> str:
    return json.dumps(fields, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_episodes(findings: Findings, path: Path) -> None:
    causes = pd.Series(findings.breakdown.episode_causes, dtype=object)
    episodes = findings.runs.episodes.assign(cause=causes)[COLUMNS]
    # Without the byte-order mark, Excel reads Chinese as nonsense.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(COLUMNS)
        for start in range(0, len(episodes), ROWS_AT_ONCE):
            rows = episodes.iloc[start : start + ROWS_AT_ONCE].to_numpy(object, na_value="")
            writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{text.block(value)}" if NOT_TEXT.match(value) else text.block(value)
    return _cell(", ".join(value)) if hasattr(value, "__iter__") else value
