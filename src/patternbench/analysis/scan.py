"""Read a run's `episodes.jsonl` through DuckDB, which streams it and leaves the traces on disk."""

import glob
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, get_args

import duckdb
import pandas as pd

from patternbench.errors import InputError
from patternbench.files import naming
from patternbench.records.episode import SCHEMA, EpisodeRecord, Outcome
from patternbench.records.store import EPISODES, read_episodes


class Kind(NamedTuple):
    sql: str
    pandas: str
    # How JSON of this kind begins, or all of it.
    shape: str


TEXT = Kind("VARCHAR", "str", '"')
TEXTS = Kind("VARCHAR[]", "object", r"\[")
COUNT = Kind("BIGINT", "Int64", r"\d{1,18}(\.0+)?$")
SECONDS = Kind("DOUBLE", "float64", r"\d")
VERDICT = Kind("BOOLEAN", "boolean", "true|false")

# Types are stated and never sniffed, or the task `007` would become 7.
FIELDS = {
    **dict.fromkeys(["suite", "task", "pattern", "model", "protocol"], TEXT),
    "repeat": COUNT,
    **dict.fromkeys(["question", "expected", "group"], TEXT),
    "tags": TEXTS,
    "reference_calls": COUNT,
    **dict.fromkeys(["outcome", "failure", "error"], TEXT),
    "flags": TEXTS,
    "answer": TEXT,
    **dict.fromkeys(["correct", "strict"], VERDICT),
    "host": TEXT,
    "concurrency": COUNT,
    **dict.fromkeys(["latency_s", "waiting_s"], SECONDS),
    **dict.fromkeys(["model_calls", "tool_calls", "input_tokens", "output_tokens"], COUNT),
}
STEP_FIELDS = {
    **dict.fromkeys(["kind", "role", "tool", "done_reason", "error"], TEXT),
    **dict.fromkeys(["turn", "attempt", "input_tokens", "output_tokens"], COUNT),
    **dict.fromkeys(["start_s", "duration_s", "load_s", "prefill_s", "decode_s"], SECONDS),
}
STEP_DEFAULTS = {"turn": 1, "attempt": 1, "start_s": 0.0, "duration_s": 0.0}
TOKENS = ("input_tokens", "output_tokens")
MAX_LINE_BYTES = 32 * 2**20
CONFIG: dict[str, str | bool | int | float | list[str]] = {
    # One thread keeps lines in order, and memory the same on any machine.
    "threads": 1,
    # Give freed buffers back at once, so that pandas does not build its frame on top of them.
    "allocator_bulk_deallocation_flush_threshold": "1MB",
}


def scan_episodes(run: Path) -> pd.DataFrame:
    """A row for each whole line, replaced ones too. `entry` is its place among them."""
    ends_whole = _ends_whole(run / EPISODES)
    paths = [f"$.{name}" for name in [*FIELDS, "schema"]]
    values, checks = [], [f"coalesce(try_cast(raw[{len(paths)}] AS INT), 1) <= {SCHEMA}"]
    for number, (name, kind) in enumerate(FIELDS.items(), 1):
        field, raw = EpisodeRecord.model_fields[name], f"raw[{number}]"
        if not field.is_required():
            raw = f"coalesce({raw}, '{json.dumps(field.default)}'::JSON)"
        shape = kind.shape + ("|null" if type(None) in get_args(field.annotation) else "")
        checks.append(f"regexp_matches({raw}, '^({shape})')")
        value = f"{raw} ->> '$'" if kind is TEXT else raw
        values.append(f'try_cast({value} AS {kind.sql}) AS "{name}"')
    for name in TOKENS:
        in_steps = f"try_cast(json_extract(json, '$.steps[*].{name}') AS BIGINT[])"
        values.append(
            f"CASE WHEN {name} IS NULL THEN coalesce(list_sum({in_steps}), 0)::BIGINT "
            f"ELSE {name} END AS {name}_known"
        )
    rows = _query(
        run,
        f"""SELECT entry, {", ".join(values)}, json IS NOT NULL AS parsed,
                   coalesce({" AND ".join(checks)}, false) AS sound
            FROM (SELECT *, json_extract(json, {paths}) AS raw FROM lines)""",
    )
    if (
        len(rows)
        and not rows["parsed"].iloc[-1]
        and not (ends_whole and _ends_whole(run / EPISODES))
    ):
        rows = rows.iloc[:-1]
    if not (rows["sound"] & rows["outcome"].isin(get_args(Outcome))).all():
        # The store's reader is slower, but it can name the line and the cause.
        for _ in read_episodes(run):
            pass
        if not rows["sound"].all():
            line = _line_number(run, int(rows.loc[~rows["sound"], "entry"].iloc[0]))
            raise InputError(f"{run / EPISODES}, line {line}: a value is of the wrong type or sign")
    types = {name: kind.pandas for name, kind in FIELDS.items()}
    return rows.drop(columns=["parsed", "sound"]).astype(types)


def scan_steps(run: Path) -> pd.DataFrame:
    """A row for each call of each line, without its text."""
    shape = json.dumps([{name: kind.sql for name, kind in STEP_FIELDS.items()}])
    steps = _query(
        run,
        f"""SELECT entry, step, call.* FROM (
                SELECT entry, generate_subscripts(calls, 1) AS step, unnest(calls) AS call
                FROM (SELECT entry, from_json(json -> 'steps', '{shape}') AS calls FROM lines))""",
    )
    steps = steps.astype({name: kind.pandas for name, kind in STEP_FIELDS.items()})
    return steps.fillna({**STEP_DEFAULTS, "role": "tool"})


def _query(run: Path, select: str) -> pd.DataFrame:
    path = run / EPISODES
    source, parameters = "(SELECT NULL::JSON AS json LIMIT 0)", []
    if path.exists():
        # A line that is not JSON arrives as NULL.
        source = f"""read_ndjson_objects(?, ignore_errors = true, hive_partitioning = false,
                                         maximum_object_size = {MAX_LINE_BYTES})"""
        parameters = [glob.escape(str(path.absolute()))]
    with duckdb.connect(config=CONFIG) as database:
        database.execute("SET enable_progress_bar = false")
        lines = f"WITH lines AS (SELECT row_number() OVER () AS entry, json FROM {source})"
        try:
            return database.execute(f"{lines} {select}", parameters).df()
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            raise InputError(f"{path}: {str(error).splitlines()[0]}") from error


def _ends_whole(path: Path) -> bool:
    with naming(path), suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        return file.read(1) in (b"", b"\n")
    return True


def _line_number(run: Path, entry: int) -> int:
    """DuckDB does not count blank lines."""
    with (run / EPISODES).open("rb") as file:
        return [number for number, line in enumerate(file, 1) if line.strip()][entry - 1]
