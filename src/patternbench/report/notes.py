"""The notes on a run's results, in sentences. `warnings` picks those that bear on the decision."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median

from patternbench.analysis import Findings
from patternbench.analysis.gains import tuning_of
from patternbench.analysis.load import Runs, graded, stuck
from patternbench.analysis.statistics import TASK
from patternbench.analysis.summary import ArmSummary
from patternbench.analysis.timeouts import doubtful_timeouts
from patternbench.analysis.timing import flagged
from patternbench.records.episode import COLD, EXTERNAL, JUDGE, LOST, RERUN_ALONE, UNGRADED
from patternbench.records.manifest import FINISH_TIME_BOX, Manifest, ServerInfo
from patternbench.report import text

# A comparison that can see no smaller gap than this decides little.
COARSE_GAP = 0.2
MOSTLY = 0.5


def same_tasks(runs: Runs, arms: list[ArmSummary]) -> bool:
    """Return whether those of `arms` that have verdicts have them on the same tasks."""
    tasks = runs.episodes.loc[graded(runs.episodes), ["arm", *TASK]]
    tasks = tasks[tasks["arm"].isin([arm.label for arm in arms])]
    return bool((tasks.groupby(TASK)["arm"].nunique() == tasks["arm"].nunique()).all())


def latency_caveat(runs: Runs) -> str | None:
    """Return why the latencies of these runs may not compare, if there is a reason."""
    timed = runs.episodes[runs.episodes["timed"]]
    if timed.groupby("arm")["concurrency"].agg(frozenset).nunique() > 1:
        return "The arms were timed at different concurrency, so latencies may not compare."
    # Shards may well differ, since each has every arm.
    if all(plan.shard for manifest in runs.manifests for plan in manifest.plans):
        return None
    if len({(str(m.hardware), *m.remote_hosts) for m in runs.manifests}) > 1:
        return "The runs come from different machines, so latencies may not compare."
    tunings = [manifest.server.tuning for manifest in runs.manifests if manifest.models]
    if any(tuning != tunings[0] for tuning in tunings):
        return "The runs' servers had different tuning, so latencies may not compare."
    return None


def timing_notes(runs: Runs) -> Iterator[str]:
    """Say what the figures of time rest on, unless all episodes ran alone and warm."""
    ran = runs.episodes[~runs.episodes["outcome"].isin(LOST)]
    timed = ran[ran["timed"]]
    cold = int(flagged(timed, COLD).sum())
    if len(timed) < len(ran):
        tasks, of_tasks = (len(rows.drop_duplicates(TASK)) for rows in (timed, ran))
        yield (
            f"Times rest on {len(timed):,} of {len(ran):,} episodes: those of the {tasks:,} of "
            f"{of_tasks:,} tasks on which every episode ran alone{'' if cold else ' and warm'}."
        )
    if len(crowded := timed[timed["concurrency"] > 1]):
        timeouts, alone = int((crowded["outcome"] == "timeout").sum()), len(timed) - len(crowded)
        yield (
            f"Contended latency: {text.counted(len(crowded), 'episode')} shared a server with "
            "others, so an episode alone would be quicker."
            + (f" {timeouts:,} of them timed out." if timeouts else "")
            + (f" Times mix them with {alone:,} that ran alone." if alone else "")
        )
    if cold:
        names = ", ".join(timed.loc[flagged(timed, COLD), "pattern"].unique())
        yield (
            f"Cold latency: times include {text.counted(cold, 'episode')} of {names} whose "
            "fixed prompts the server may not have read before, so a warm one would be quicker."
        )


def time_box_notes(runs: Runs) -> Iterator[str]:
    # A holdout is measured once, and its own note says how far it got.
    for path, progress in ({} if tuning_of(runs) else runs.time_boxes).items():
        where = f" in {path.resolve().name}" if runs.paths[1:] else ""
        yield f"So far{where}, {progress}. {FINISH_TIME_BOX}"


def notes(findings: Findings) -> list[str]:
    runs, arms = findings.runs, findings.arms
    unsupported = (reason for manifest in runs.manifests for reason in manifest.unsupported)
    found = [
        *set_up_faults(findings),
        *tool_notes(findings.breakdown.broken_tools),
        *_missing(runs, arms),
        *_unsure(arms),
        *timeout_notes(runs),
        *_evidence(findings),
        *_last_calls(runs),
        *_grading(findings),
        *_unmetered(runs),
        *_own_setups(findings),
        *_conditions(runs, arms),
        *_speed(findings),
        *(f"Unsupported: {reason}" for reason in dict.fromkeys(unsupported)),
    ]
    return list(map(runs.shorten, dict.fromkeys(found)))


def set_up_faults(findings: Findings) -> list[str]:
    manifests = findings.runs.manifests
    faults = [warning for manifest in manifests for warning in manifest.warnings]
    if findings.breakdown.judged:
        faults += filter(None, (manifest.judge_warning for manifest in manifests))
    return [f"Set-up: {fault}." for fault in dict.fromkeys(faults)]


def without_answers(runs: Runs) -> Iterator[str]:
    if bare := len(runs.episodes) - len(runs.gradable.episodes):
        yield (
            f"No accuracy for {text.counted(bare, 'episode')} with no expected answer. "
            "`label` or `rescore --judge MODEL` gives them verdicts."
        )


def absent_shards(runs: Runs) -> list[str]:
    return [f"This is part of a run: {runs.absent_shards}."] if runs.absent_shards else []


def _missing(runs: Runs, arms: list[ArmSummary]) -> Iterator[str]:
    if runs.missing:
        ungraded = sum(arm.outcomes.get("grader_error", 0) for arm in arms)
        live = not runs.has_replay
        note = f"* Incomplete: no verdict yet for {runs.missing:,} of the planned episodes."
        if live and runs.missing > ungraded:
            note += " The same `run` command continues the run."
        if ungraded:
            note += " `rescore` grades stored answers again."
        yield note
    yield from without_answers(runs)
    asked = runs.gradable.episodes.loc[lambda rows: rows["outcome"] != "unrecorded"]
    lost = Counter(asked.loc[~graded(asked), "arm"])
    if short := [arm for arm in arms if lost[arm.label]]:
        worst = [f"{arm.label} {text.share(arm.accuracy_at_worst)}" for arm in short]
        yield (
            f"* Left out of accuracy: {lost.total():,} with a "
            f"server or grader error. Were they wrong, it would be: {text.listed(worst, 6)}. "
            "Server errors are left out of latency, calls and tokens too."
        )
    if any(arm.tokens_lower_bound for arm in arms):
        yield "≥ Some calls have no full token count, so the true mean may be higher."
    if len(runs.waiting):
        waiting = text.counted(len(runs.waiting), "episode")
        yield f"Left out until the other arms have run their tasks: {waiting}."
    if runs.superseded:
        yield (
            f"Left out: {text.counted(runs.superseded, 'episode')} that another of the runs also "
            "has. For more repeats, give each run its own seed."
        )
    yield from absent_shards(runs)
    if any(arm.dropped for arm in arms):
        yield "† Stopped early, so measured on fewer tasks. Pairs use the tasks that they share."
    if not same_tasks(runs, [arm for arm in arms if not arm.dropped]):
        yield (
            "The arms have verdicts on different tasks, so their totals do not compare directly. "
            "Each pair is compared on the tasks that it shares."
        )


def _unsure(arms: list[ArmSummary]) -> Iterator[str]:
    if counts := [f"{arm.label} {arm.unsure:,} of {arm.graded:,}" for arm in arms if arm.unsure]:
        yield (
            f"Unsure answers, which the grader could not call right or wrong: "
            f"{text.listed(counts, 6)}. Accuracy runs from all of them wrong to all right, and "
            "pairs are counted without them. `label` or `rescore --judge MODEL` settles them."
        )


def _evidence(findings: Findings) -> Iterator[str]:
    gaps = [found.detectable_gap for found in findings.comparisons]
    if gaps and not any(gaps):
        groups = text.counted(
            max(found.groups for found in findings.comparisons), "independent task"
        )
        yield f"Too few tasks: on {groups}, the table of pairs can resolve nothing."
    elif gaps and (gap := median(gap or 1 for gap in gaps)) > COARSE_GAP:
        yield (
            "Few tasks: in the table of pairs, a typical test detects no gap "
            f"under {text.points(gap)}."
        )
    yield from _lenient_ranking(findings)
    if cut := sum("cut_off" in flags for flags in findings.runs.episodes["flags"]):
        yield (
            f"A reply was cut off at `num_predict` in {text.counted(cut, 'episode')}. "
            "If the model was not just repeating itself, raise it."
        )


def _lenient_ranking(findings: Findings) -> Iterator[str]:
    scored = [arm for arm in findings.arms if arm.accuracy and arm.strict_accuracy is not None]
    if scored:
        lenient = max(scored, key=lambda arm: (arm.accuracy, arm.strict_accuracy))
        strict = max(scored, key=lambda arm: (arm.strict_accuracy, arm.accuracy))
        if strict.strict_accuracy != lenient.strict_accuracy:
            yield (
                f"The ranking rests on lenient grading: graded strictly, {strict.label} "
                f"({text.share(strict.strict_accuracy)}) passes {lenient.label} "
                f"({text.share(lenient.strict_accuracy)})."
            )


def _last_calls(runs: Runs) -> Iterator[str]:
    counts = []
    for arm, own in runs.episodes.loc[graded(runs.episodes) & stuck(runs.episodes)].groupby("arm"):
        right, unsure = own["correct"].sum(), own["unsure"].sum()
        counts.append(f"{arm} {right}{f' to {right + unsure}' if unsure else ''} of {len(own)}")
    if counts:
        yield (
            "Episodes that got stuck, were given a last call with no tools, and ended right: "
            f"{text.listed(counts, 6)}."
        )


def _grading(findings: Findings) -> Iterator[str]:
    labelled = findings.breakdown.labelled
    for grader, counts in labelled.items():
        agreed = counts[True, True] + counts[False, False]
        yield (
            f"Labels: the grader {grader} agrees with {agreed} of "
            f"{counts.total()} labelled answers "
            f"({text.share(agreed / counts.total())}). It accepted {counts[True, False]} of "
            f"{counts[True, False] + counts[False, False]} wrong ones, and rejected "
            f"{counts[False, True]} of {counts[False, True] + counts[True, True]} right ones."
        )
    judges = sorted({m.judge.model for m in findings.runs.manifests if m.judge})
    unsure = findings.breakdown.judged_unsure
    if judges and (unsure or findings.runs.episodes["grader"].isin([JUDGE, UNGRADED]).any()):
        given = f" It was given {text.counted(unsure, 'unsure answer')}." if unsure else ""
        check = "" if JUDGE in labelled else " A judge errs too: check it with `label`."
        yield f"Judged by {text.listed(judges)}, at no arm's cost.{given}{check}"


def _unmetered(runs: Runs) -> Iterator[str]:
    episodes = runs.episodes
    answered = episodes[(episodes["outcome"] == "answered") & (episodes["model"] != EXTERNAL)]
    for arm, count in Counter(answered.loc[answered["model_calls"].isna(), "arm"]).items():
        yield (
            f"Unknown cost: {arm} made no metered model call in {text.counted(count, 'episode')}. "
            "To meter it, call `episode.model`, or name your agent with -p MODULE:NAME or "
            '-p "cmd:COMMAND", and let its client take its address from the environment.'
        )


def _own_setups(findings: Findings) -> Iterator[str]:
    usual = findings.runs.manifests[0].options.model_dump()
    for arm, setups in findings.breakdown.own_setups.items():
        options = (
            f"{n} {v}" for one in setups for n, v in one.options.items() if usual.get(n) != v
        )
        missing = set.intersection(*(set(one.missing_tools) for one in setups))
        ignored = {name for one in setups for name in one.ignored}
        embedders = {name for one in setups for name in one.embedding_models}
        lists = {
            "it sets {}": sorted(set(options)),
            "it sends {}": sorted({name for one in setups for name in one.passed_on} - ignored),
            "its {} could not be applied": sorted(ignored),
            "its embeddings from {} are in its time, but not its tokens": sorted(embedders),
            "it has the tools {}": sorted({name for one in setups for name in one.extra_tools}),
            "it lacks the tools {}": sorted(missing),
        }
        phrases = [form.format(text.listed(names, 8)) for form, names in lists.items() if names]
        if any(one.own_prompt for one in setups):
            phrases.append(
                "it has its own prompt, without the suite's instructions or answer format"
            )
        if any(one.tool_calls != "metered" for one in setups):
            phrases.append("its time includes starting up, and only native tool calls are seen")
        if phrases:
            yield f"{arm} differs from the run's set-up: {'; '.join(phrases)}."


def _conditions(runs: Runs, arms: list[ArmSummary]) -> Iterator[str]:
    if runs.has_replay:
        yield "Replayed: the model's replies and times are from a recording."
    if any(manifest.reuse_worker for manifest in runs.manifests):
        yield (
            "With `reuse_worker`, episodes shared a worker process, "
            "so state could pass between them."
        )
    if any(arm.variant for arm in arms):
        yield "Settings in brackets differ between runs, and such arms are not pooled."
    yield from doubtful_times(runs)
    retries, reloads = (int(runs.episodes[name].sum()) for name in ("retries", "reloads"))
    if retries or reloads:
        affected = int((runs.episodes[["retries", "reloads"]].sum(axis=1) > 0).sum())
        yield (
            f"Server failures: {text.counted(retries, 'retried request')} and "
            f"{text.counted(reloads, 'reload')} of a model, "
            f"in {text.counted(affected, 'episode')}. "
            "Their time is left out of latency, partly by estimate."
        )
    if paused := sum("paused" in flags for flags in runs.episodes["flags"]):
        yield (
            f"The process was paused during {text.counted(paused, 'episode')}. The pause is left "
            "out of latency, with any work that the server did meanwhile."
        )
    if again := int(flagged(runs.episodes, RERUN_ALONE).sum()):
        yield (
            f"Run again alone, after timing out beside others: {text.counted(again, 'episode')}. "
            "Only the second try counts."
        )


def doubtful_times(runs: Runs) -> Iterator[str]:
    """Say why times may be unfair to some arm, or longer than they would be in use."""
    if caveat := latency_caveat(runs):
        yield caveat
    shares = {(n, m.gpu_share) for manifest in runs.manifests for n, m in manifest.models.items()}
    for name, share in sorted((name, share) for name, share in shares if share and share < 1):
        yield (
            f"CPU spill: only {text.share(share)} of {name} was in GPU memory, "
            "so its latency includes work on the CPU."
        )
    for name in sorted({n for m in runs.manifests for n in _off_the_gpu(m)}):
        yield f"{name} ran on the CPU, though the machine has a GPU, so its latency is the CPU's."
    if swapping := sum("swapping" in flags for flags in runs.episodes["flags"]):
        yield (
            f"In {text.counted(swapping, 'episode')}, an arm's models did not fit in memory "
            "together, so its latency includes loading them in turn."
        )
    yield from timing_notes(runs)


def _off_the_gpu(manifest: Manifest) -> list[str]:
    has_gpu = manifest.hardware.gpus and not manifest.remote_hosts
    return [name for name, model in manifest.models.items() if has_gpu and model.gpu_share == 0]


def _speed(findings: Findings) -> Iterator[str]:
    runs = findings.runs
    by_advice: defaultdict[str, list[str]] = defaultdict(list)
    for path, manifest in zip(runs.paths, runs.manifests, strict=True):
        by_advice[_cache_advice(manifest.server)].append(str(path))
    for advice, paths in by_advice.items():
        arms = runs.episodes.loc[runs.episodes["run"].isin(paths), "arm"].unique().tolist()
        seconds = findings.breakdown.seconds.loc[arms].sum()
        if seconds["prefill"] > MOSTLY * (worked := seconds["prefill"] + seconds["decode"]):
            names = [Path(path).resolve().name for path in paths]
            where = f" in {text.listed(names)}" if len(by_advice) > 1 else ""
            share = text.share(seconds["prefill"] / worked)
            yield f"Reading prompts took {share} of model time{where}. {advice}"


def _cache_advice(server: ServerInfo) -> str:
    if server.kind == "ollama" and server.tuning is None:
        return (
            "With one slot, a server drops each role's cached prompt for the next. "
            "Start it with OLLAMA_NUM_PARALLEL=5; before Ollama 0.30, add OLLAMA_NEW_ENGINE=1 "
            "and OLLAMA_MULTIUSER_CACHE=1 together, if that engine has the model's architecture."
        )
    # A private server is tuned as far as is safe, and llama-server keeps evicted prompts.
    if (tuning := server.tuning) is not None and not server.wraps_llama_server:
        slots = tuning.get("OLLAMA_NUM_PARALLEL", "1")
        if slots == "1" or tuning.get("OLLAMA_MULTIUSER_CACHE") != "1":
            return (
                "The server dropped each role's cached prompt for the next, "
                "which slows the patterns that have several roles."
            )
    return "More tasks from each suite would spread the cost of its fixed prompts."


def timeout_notes(runs: Runs) -> Iterator[str]:
    for cause, arms in doubtful_timeouts(runs.episodes).groupby("cause")["arm"]:
        yield (
            f"Uneven time-outs: {text.counted(len(arms), 'episode')} of "
            f"{text.listed(arms.unique().tolist())} timed out {cause}, and may "
            "have finished otherwise."
        )


def tool_notes(warnings: Iterable[str]) -> list[str]:
    return [f"Failed calls: {warning}" for warning in warnings]
