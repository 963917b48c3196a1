"""Say what a run would do, and how long it is likely to take. No model is called or fetched."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from rich.console import Console

from patternbench.errors import InputError
from patternbench.job import Job, open_job
from patternbench.job.connect import with_default_models
from patternbench.job.plan import make_plan
from patternbench.records.episode import LOST, EpisodeKey
from patternbench.records.manifest import ModelInfo
from patternbench.records.settings import Settings
from patternbench.records.store import MANIFEST, latest_episodes, read_manifest
from patternbench.runner.execute import check_judge
from patternbench.servers.ollama.api import full_name
from patternbench.servers.ollama.launch import find_server
from patternbench.servers.ollama.models import STARTER, default_models, models_on
from patternbench.servers.openai import openai_server

MOST_RUNS = 20
# By pattern and model, and then by suite, the latency of each earlier episode.
History = dict[tuple[str, str], dict[str, list[float]]]


def dry_run(settings: Settings, console: Console) -> Iterator[str]:
    if settings.replay:
        raise InputError("--dry-run does not combine with --replay, which calls no model anyway")
    with open_job(settings) as job:
        check_judge(job)
        job, models, notes = _models(job, console)
        plan, found = make_plan(job, models, {})
    yield from (f"Left out: {line}." for line in found.unsupported)
    yield from notes
    for suite, tasks in plan.tasks.items():
        yield (
            f"Suite {suite}: {len(tasks):,} tasks. Tools: "
            f"{', '.join(job.suites[suite].suite_tools.names) or 'none'}."
        )
    has_run = settings.out and (settings.out / MANIFEST).is_file()
    stored = latest_episodes(settings.out) if settings.out and has_run else []
    done = {record.key for record in stored if record.outcome not in LOST}
    fair, unfair = _history(settings)
    episodes = list(plan.episodes())
    total, unknown = 0.0, 0
    yield "Arms:"
    for arm in plan.arms:
        own = [key for key in episodes if key.arm == arm]
        seconds = _likely_seconds([key for key in own if key not in done], unfair | fair, job)
        total, unknown = total + (seconds or 0), unknown + (seconds is None)
        time = "time unknown" if seconds is None else f"about {timedelta(seconds=round(seconds))}"
        if seconds and (arm.pattern, arm.model) not in fair:
            time += ", judging by episodes that were cold or shared a server"
        yield f"  {arm}: {len(own):,} episodes, {time}"
    size = f"{'At most ' if plan.race else ''}{len(episodes):,} episodes of {len(plan.arms)} arms"
    yield f"{size}, {len(done.intersection(episodes)):,} of them done before."
    if has_run:
        yield f"{settings.out} is continued only if its conditions hold, which `run` checks."
    if unknown == len(plan.arms):
        yield "Likely time: unknown, since no run in runs/ has these arms on tasks like these."
    else:
        slow = timedelta(seconds=round(total / max(1, len(settings.hosts))))
        # How much a server gains from requests in parallel is not known.
        fast = timedelta(seconds=round(slow.total_seconds() / settings.concurrency))
        rest = f", and more for the {unknown} arms whose time is unknown" if unknown else ""
        yield f"Likely time: about {slow if fast == slow else f'{fast} to {slow}'}{rest}."
    if settings.time:
        box = settings.time if settings.time == "auto" else timedelta(seconds=round(settings.time))
        yield f"That is for every task. The run stops when its time ({box}) is up."
    yield "Every input is in order. No model was called."


def _models(job: Job, console: Console) -> tuple[Job, dict[str, ModelInfo], list[str]]:
    """Describe the job's models, from a server that is running, if there is one."""
    settings, notes = job.settings, []
    if all(pattern.remote for pattern in job.patterns.values()):
        return job, {}, []
    known: dict[str, ModelInfo] = {}
    if other := openai_server(settings.first_host):
        if not settings.models:
            job = with_default_models(job, other.default_models(), False, console)
        return job, {model: other.fetch(model) for model in job.models}, []
    api = find_server(settings.first_host)
    if not settings.models:
        models = default_models(api)
        job = with_default_models(job, models, models == [STARTER], console)
    present = set(map(full_name, models_on(api)))
    for model in job.models:
        if full_name(model) not in present:
            notes.append(f"{model} would be downloaded first.")
        described = api.describe(model) if api and api.has(model) else None
        known[model] = described or ModelInfo(digest="", capabilities=["tools", "thinking"])
    if "auto" in settings.protocols:
        notes.append("A model's check-up may yet choose another protocol for `auto`.")
    return job, known, notes


def _history(settings: Settings) -> tuple[History, History]:
    """Return the history of the episodes that ran alone and warm, and that of the others."""
    runs = {path.parent.resolve() for path in Path("runs").glob(f"*/{MANIFEST}")}
    latest = sorted(runs, key=lambda run: (run / MANIFEST).stat().st_mtime)[-MOST_RUNS:]
    fair: History = defaultdict(lambda: defaultdict(list))
    unfair: History = defaultdict(lambda: defaultdict(list))
    for run in {*latest, *([settings.out.resolve()] if settings.out else [])}:
        with suppress(InputError):
            manifest = read_manifest(run)
            # Thinking multiplies the time, and a copy of a run would count twice.
            if manifest.options.think == settings.options.think and not manifest.rescored:
                for record in latest_episodes(run):
                    if record.outcome not in LOST:
                        history = fair if record.alone_and_warm else unfair
                        history[record.pattern, record.model][record.suite].append(record.latency_s)
    return dict(fair), dict(unfair)


def _likely_seconds(keys: list[EpisodeKey], history: History, job: Job) -> float | None:
    """Add up the arm's mean latency on each suite or, on a new one, over all that it has run."""
    if not keys:
        return 0.0
    if not (by_suite := history.get((keys[0].pattern, keys[0].model))):
        return None
    # Other suites say nothing of one whose tasks need a budget of their own.
    if any(job.suites[key.suite].budget and key.suite not in by_suite for key in keys):
        return None
    means = {suite: fmean(times) for suite, times in by_suite.items()}
    return sum(means.get(key.suite, fmean(means.values())) for key in keys)
