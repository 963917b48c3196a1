"""Load stored runs into DataFrames in which every episode counts once.

DuckDB streams `episodes.jsonl`, so the traces stay on disk.
"""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from pathlib import Path
from typing import NamedTuple, get_args

import duckdb
import pandas as pd

from patternbench.analysis.arms import describe, edited_files, pin, reworked_suites, short_models
from patternbench.analysis.costs import TokenBounds
from patternbench.analysis.statistics import TASK
from patternbench.analysis.timing import flagged, timed
from patternbench.base.source import fingerprint
from patternbench.errors import InputError, naming
from patternbench.records.episode import (
    EXTERNAL,
    LOST,
    OWN_MODEL,
    SCHEMA,
    STUCK,
    UNGRADED,
    Arm,
    EpisodeKey,
    EpisodeRecord,
    Outcome,
)
from patternbench.records.manifest import Manifest, absent_shards
from patternbench.records.store import EPISODES, read_entries, read_episodes, read_manifest

# Under another seed a model draws another sample, so that is one more repeat.
IDENTITY = ["arm", "suite", "task", "task_version", "seed", "repeat"]


@dataclass(frozen=True, eq=False, repr=False)
class Runs:
    """One or more runs. `paths` and `manifests` are in the order given."""

    paths: list[Path]
    manifests: list[Manifest]
    # One row an arm: its label `arm`, pattern, model, protocol, variant, how many episodes are
    # `missing`, its `role_models`, and whether it is `dropped`, `partial` or an `upper_bound`.
    arms: pd.DataFrame
    # `timed` marks those that figures of time rest on.
    episodes: pd.DataFrame
    # The episodes that do not count yet, since other arms of a time box have not met their tasks.
    waiting: pd.DataFrame
    # How many episodes were set aside because another run has the same ones.
    superseded: int
    # By run whose time box has tasks left, a phrase for how far it has got.
    time_boxes: dict[Path, str]

    @property
    def missing(self) -> int:
        """How many planned episodes have no verdict."""
        return int(self.arms["missing"].sum())

    @property
    def has_replay(self) -> bool:
        return any(manifest.replay_of for manifest in self.manifests)

    @property
    def absent_shards(self) -> str | None:
        """A phrase for the shards that these runs lack, if they are shards."""
        return absent_shards(self.manifests)

    @cached_property
    def gradable(self) -> "Runs":
        """These runs without their `ungraded` episodes, which were not lost, and are not wrong."""
        bare = ungraded(self.episodes)
        return replace(self, episodes=self.episodes[~bare]) if bare.any() else self

    @cached_property
    def model_names(self) -> dict[str, str]:
        """The short name of each model."""
        return short_models(self.arms["model"])

    def shorten(self, text: str) -> str:
        """Give each arm that the text names its short name."""
        names = self.model_names
        longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.sub(f"(?<= · )(?:{longest_first})", lambda model: names.get(model[0], ""), text)

    @property
    def tasks(self) -> int:
        return self.episodes.groupby(TASK).ngroups

    def records(self, episodes: pd.DataFrame | None = None) -> Iterator[tuple[int, EpisodeRecord]]:
        """Stream the whole records of `episodes`, or of all, each with its row."""
        episodes = self.episodes if episodes is None else episodes
        for run, own in episodes.groupby("run", sort=False):
            rows = dict(zip(own["entry"].tolist(), own.index.tolist(), strict=True))
            for entry, record in read_entries(Path(str(run)), rows):
                yield rows[entry], record

    @cached_property
    def steps(self) -> pd.DataFrame:
        """One row a call, without its text. `episode` is its row in `episodes`."""
        owners = self.episodes[["run", "entry", "arm", *EpisodeKey._fields]]
        owners = owners.reset_index(names="episode")
        steps = [
            owners[owners["run"] == str(path)].merge(scan_steps(path), on="entry")
            for path in self.paths
        ]
        return pd.concat(steps, ignore_index=True).drop(columns=["run", "entry"])

    def __repr__(self) -> str:
        return f"<Runs: {len(self.episodes)} episodes of {len(self.arms)} arms>"


def load_runs(*runs: str | Path | Iterable[str | Path]) -> Runs:
    """Read run folders, given one by one or as a list."""
    given = [Path(p) for run in runs for p in ([run] if isinstance(run, str | Path) else run)]
    if not given:
        raise InputError("name at least one run folder")
    paths = list({path.resolve(): path for path in given}.values())
    manifests = [read_manifest(path) for path in paths]
    _refuse_regraded(paths, manifests)
    frames = [scan_episodes(path) for path in paths]
    reworked, edited = reworked_suites(manifests), edited_files(manifests)
    judges = len({str(manifest.judge) for manifest in manifests if manifest.judge})
    pinned = [
        {arm: pin(arm, manifest, reworked, edited, judges) for arm in _arms(manifest, frame)}
        for manifest, frame in zip(manifests, frames, strict=True)
    ]
    for run, frame in zip(pinned, frames, strict=True):
        for arm, names in _own_models(frame).items():
            run[arm] = run[arm]._replace(own_models=names)
    described = describe([arm for run in pinned for arm in run.values()])

    planned: set[tuple[object, ...]] = set()
    dropped: set[str] = set()
    roles: dict[str, dict[str, str]] = {}
    waiting, time_boxes = [], {}
    for number, manifest in enumerate(manifests):
        labels = {arm: described[pinned[number][arm]]["arm"] for arm in pinned[number]}
        dropped |= {labels[drop.arm] for drop in manifest.dropped}
        roles |= {label: manifest.roles.get(arm.pattern, {}) for arm, label in labels.items()}
        hashes = _task_hashes(manifest)
        versions: dict[tuple[str, ...], str] = {
            (name, task): version
            for name, suite in manifest.suites.items()
            for task, version in suite.tasks.items()
        }
        frame = frames[number].drop_duplicates(list(EpisodeKey._fields), keep="last")
        frame = frame.assign(
            **_token_bounds(paths[number], manifest, frame),
            arm=[labels[Arm(*arm)] for arm in _rows(frame, Arm._fields)],
            task_hash=[hashes.get(task, "") for task in _rows(frame, ["suite", "task"])],
            task_version=[versions.get(task, "") for task in _rows(frame, ["suite", "task"])],
            seed=manifest.seed,
            run=str(paths[number]),
        ).astype({"arm": "str", "task_hash": "str", "task_version": "str", "run": "str"})
        keys = list(map(EpisodeKey._make, _rows(frame, EpisodeKey._fields)))
        stored = set(keys)
        waits = pd.Series(map(manifest.waiting(stored).__contains__, keys), frame.index, bool)
        frames[number] = frame[~waits]
        waiting.append(frame[waits])
        if progress := manifest.time_box_progress(stored):
            time_boxes[paths[number]] = progress
        owed = manifest.planned() | manifest.met_in_time_boxes(stored)
        planned |= {
            (labels[Arm(*arm)], suite, task, versions.get((suite, task), ""), manifest.seed, repeat)
            for suite, task, *arm, repeat in owed
        }
        if any(plan.chosen for plan in manifest.plans):
            planned.update(_rows(frames[number], IDENTITY))

    episodes = _count_once(pd.concat(frames, ignore_index=True))
    episodes["timed"] = timed(episodes)
    dropped = _still_short(episodes, dropped) if len(manifests) > 1 else dropped
    planned.difference_update(_rows(episodes[graded(episodes) | ungraded(episodes)], IDENTITY))
    missing = Counter(label for label, *_ in planned)
    arms = pd.DataFrame(described.values(), columns=["arm", *Arm._fields, "variant"], dtype="str")
    arms = arms.assign(missing=[missing[a] for a in arms["arm"]], dropped=arms["arm"].isin(dropped))
    arms["upper_bound"] = [pinned.upper_bound for pinned in described]
    barred = {name for manifest in manifests for plan in manifest.plans for name in plan.excluded}
    arms["partial"] = arms["pattern"].isin(barred)
    arms["role_models"] = pd.Series([roles[label] for label in arms["arm"]], dtype=object)
    superseded = sum(map(len, frames)) - len(episodes)
    return Runs(paths, manifests, arms, episodes, pd.concat(waiting), superseded, time_boxes)


def _token_bounds(run: Path, manifest: Manifest, episodes: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the most tokens that each episode used. Only arms with a gap are read whole."""
    most = episodes[[f"{name}_known" for name in TOKENS]].astype(float)
    undercounted = flagged(episodes, "undercounted")
    gaps = episodes[list(TOKENS)].isna().any(axis="columns") | undercounted
    entries = episodes.loc[gaps & ~episodes["outcome"].isin(LOST), "entry"]
    if rows := dict(zip(entries.tolist(), entries.index.tolist(), strict=True)):
        bounds = TokenBounds(manifest)
        alike = gaps.groupby([episodes[name] for name in Arm._fields]).transform("any")
        for _, record in read_entries(run, set(episodes.loc[alike, "entry"].tolist())):
            bounds.add(record)
        found = {rows[n]: bounds.most(record) for n, record in read_entries(run, rows)}
        most.loc[list(found)] = list(found.values())
    return {f"{name}_at_most": most[f"{name}_known"] for name in TOKENS}


def _still_short(episodes: pd.DataFrame, dropped: set[str]) -> set[str]:
    """Return those of the arms that were stopped early which no other run has made up for."""
    tasks = Counter(episodes.drop_duplicates(["arm", *TASK])["arm"])
    kept = [count for arm, count in tasks.items() if arm not in dropped]
    enough = max(kept) if kept else min(sorted(tasks.values())[-2:], default=0)
    return {arm for arm in dropped if tasks[arm] < enough}


def graded(episodes: pd.DataFrame) -> pd.Series:
    """Mark the episodes that are right, wrong or unsure."""
    return episodes["correct"].notna() | episodes["unsure"]


def stuck(episodes: pd.DataFrame) -> pd.Series:
    """Mark the episodes that got stuck, and were given a last call."""
    marks = [any(flag.startswith(STUCK) for flag in flags) for flags in episodes["flags"]]
    return pd.Series(marks, episodes.index, bool)


def ungraded(episodes: pd.DataFrame) -> pd.Series:
    """Mark the episodes that ran with no expected answer, and have not been judged or labelled."""
    ran = episodes["correct"].isna() & ~episodes["outcome"].isin(LOST)
    return ran & (episodes["grader"] == UNGRADED)


def _refuse_regraded(paths: list[Path], manifests: list[Manifest]) -> None:
    """Refuse a run together with its rescored copy, since their episodes would count twice."""
    for (path, regraded), (other, source) in permutations(zip(paths, manifests, strict=True), 2):
        same = (regraded.created, regraded.plans[:1]) == (source.created, source.plans[:1])
        if regraded.rescored and same:
            raise InputError(f"{path} holds the episodes of {other}, graded again: name only one")


def _rows(frame: pd.DataFrame, columns: Iterable[str]) -> Iterable[tuple[str, ...]]:
    return zip(*(frame[column].tolist() for column in columns), strict=True)


def _arms(manifest: Manifest, episodes: pd.DataFrame) -> list[Arm]:
    """Return the arms as they were planned, and then as they were recorded."""
    recorded = [Arm(*arm) for arm in sorted(set(_rows(episodes, Arm._fields)))]
    return list(dict.fromkeys([*(arm for plan in manifest.plans for arm in plan.arms), *recorded]))


def _own_models(episodes: pd.DataFrame) -> dict[Arm, str]:
    """Return the models that each arm called in place of the run's, if it called any."""
    found: dict[Arm, set[str]] = {}
    for *arm, flags in zip(
        *(episodes[name].tolist() for name in (*Arm._fields, "flags")), strict=True
    ):
        for flag in (flag for flag in flags if flag.startswith(OWN_MODEL)):
            found.setdefault(Arm(*arm), set()).add(flag.removeprefix(OWN_MODEL))
    return {arm: ", ".join(sorted(names)) for arm, names in found.items()}


def _task_hashes(manifest: Manifest) -> dict[tuple[str, ...], str]:
    """Hash each task with its suite's tools, data and instructions."""
    return {
        (name, task): fingerprint([suite.parts, own])
        for name, suite in manifest.suites.items()
        for task, own in suite.tasks.items()
    }


def _count_once(episodes: pd.DataFrame) -> pd.DataFrame:
    """Keep each episode from the run named last, unless only an earlier run has a verdict."""
    known = 2 * episodes["correct"].notna() + episodes["unsure"]
    ranked = episodes.loc[known.sort_values(kind="stable").index]
    return ranked.drop_duplicates(IDENTITY, keep="last").sort_index().reset_index(drop=True)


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
    **dict.fromkeys(["question", "expected", "grader", "group"], TEXT),
    "tags": TEXTS,
    "reference_calls": COUNT,
    **dict.fromkeys(["outcome", "failure", "error"], TEXT),
    "flags": TEXTS,
    "answer": TEXT,
    **dict.fromkeys(["correct", "strict", "unsure"], VERDICT),
    "host": TEXT,
    **dict.fromkeys(["concurrency", "retries", "reloads"], COUNT),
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
    """Return a row for each whole line, replaced ones too. `entry` is its place among them."""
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
    # As `costs.model_seconds` has it.
    steps = """from_json(json -> 'steps', '[{"kind": "VARCHAR", "duration_s": "DOUBLE"}]')"""
    in_calls = f"list_sum([step.duration_s FOR step IN {steps} IF step.kind = 'model'])"
    values.append(f"{in_calls} - waiting_s AS model_s")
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
    # Earlier releases stored 0 for an episode that made no metered call.
    unmetered = (rows["model_calls"] == 0).fillna(False) & (rows["model"] != EXTERNAL)
    rows = rows.astype(dict.fromkeys(["model_calls", "tool_calls", *TOKENS], "Int64"))
    rows.loc[unmetered, ["model_calls", *TOKENS]] = None
    rows.loc[unmetered & (rows["tool_calls"] == 0).fillna(False), "tool_calls"] = None
    rows["model_s"] = rows["model_s"].astype(float).clip(lower=0).fillna(rows["latency_s"])
    types = {name: kind.pandas for name, kind in FIELDS.items()}
    rows = rows.drop(columns=["parsed", "sound"]).astype(types)
    # As `EpisodeRecord.is_unsure` has it.
    is_open = rows["correct"].isna() & (rows["outcome"] == "answered")
    return rows.assign(unsure=(rows["unsure"] & is_open).astype(bool))


def scan_steps(run: Path) -> pd.DataFrame:
    """Return a row for each call of each line, without its text."""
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
    """Return the line number of an entry. DuckDB does not count blank lines."""
    with (run / EPISODES).open("rb") as file:
        return [number for number, line in enumerate(file, 1) if line.strip()][entry - 1]
