"""What a reader must know before trusting the figures."""

from collections.abc import Iterator
from statistics import median

from patternbench.analysis.findings import Findings
from patternbench.analysis.intervals import TASK
from patternbench.analysis.load import Runs
from patternbench.analysis.summary import ArmSummary
from patternbench.report import text

# A comparison that can see no smaller gap than this decides little.
COARSE_GAP = 0.2
MOSTLY = 0.5


def same_tasks(runs: Runs, arms: list[ArmSummary]) -> bool:
    """Whether those of `arms` that have verdicts have them on the same tasks."""
    graded = runs.episodes.loc[runs.episodes["correct"].notna(), ["arm", *TASK]]
    graded = graded[graded["arm"].isin([arm.label for arm in arms])]
    return bool((graded.groupby(TASK)["arm"].nunique() == graded["arm"].nunique()).all())


def notes(findings: Findings) -> list[str]:
    runs, arms = findings.runs, findings.arms
    unsupported = (reason for manifest in runs.manifests for reason in manifest.unsupported)
    return [
        *_missing(runs, arms),
        *_evidence(findings),
        *_conditions(runs, arms),
        *_speed(findings),
        *(f"Unsupported: {reason}" for reason in dict.fromkeys(unsupported)),
    ]


def _missing(runs: Runs, arms: list[ArmSummary]) -> Iterator[str]:
    if runs.missing:
        ungraded = sum(arm.outcomes.get("grader_error", 0) for arm in arms)
        live = not any(manifest.replay_of for manifest in runs.manifests)
        yield (
            f"* Incomplete: no verdict yet for {runs.missing:,} of the planned episodes."
            + " The same `run` command continues the run." * (live and runs.missing > ungraded)
            + " `rescore` grades stored answers again." * (ungraded > 0)
        )
    if short := [arm for arm in arms if arm.graded < arm.episodes]:
        worst = [f"{arm.label} {text.share(arm.accuracy_at_worst)}" for arm in short]
        yield (
            f"* Left out of accuracy: {sum(arm.episodes - arm.graded for arm in short):,} with a "
            f"server or grader error. Were they wrong, it would be: {text.listed(worst, 6)}. "
            "Server errors are left out of latency, calls and tokens too."
        )
    if any(arm.tokens_lower_bound for arm in arms):
        yield "≥ Some calls have no full token count, so the true mean may be higher."
    if runs.superseded:
        yield (
            f"Left out: {text.counted(runs.superseded, 'episode')} that another of the runs also "
            "has. For more repeats, give each run its own seed."
        )
    if runs.absent_shards:
        yield f"This is part of a run: {runs.absent_shards}."
    if any(arm.dropped for arm in arms):
        yield "† Dropped from a race, so measured on fewer tasks. Pairs use the tasks they share."
    if not same_tasks(runs, [arm for arm in arms if not arm.dropped]):
        yield (
            "The arms have verdicts on different tasks, so their totals do not compare directly. "
            "Each pair is compared on the tasks that it shares."
        )


def _evidence(findings: Findings) -> Iterator[str]:
    gaps = [found.detectable_gap for found in findings.comparisons]
    if gaps and not any(gaps):
        groups = text.counted(
            max(found.groups for found in findings.comparisons), "independent task"
        )
        yield f"Too few tasks: on {groups}, no comparison can be resolved."
    elif gaps and (gap := median(gap or 1 for gap in gaps)) > COARSE_GAP:
        yield f"Few tasks: a typical comparison here detects no gap under {text.points(gap)}."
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
    if cut := sum("cut_off" in flags for flags in findings.runs.episodes["flags"]):
        yield (
            f"A reply was cut off at `num_predict` in {text.counted(cut, 'episode')}. "
            "If the model was not just repeating itself, raise it."
        )


def _conditions(runs: Runs, arms: list[ArmSummary]) -> Iterator[str]:
    if any(manifest.replay_of for manifest in runs.manifests):
        yield "Replayed: the model's replies and times are from a recording."
    if any(arm.variant for arm in arms):
        yield "Settings in brackets differ between runs, and such arms are not pooled."
    machines = {(str(m.hardware), *m.remote_hosts) for m in runs.manifests}
    # Shards may well differ, since each has every arm.
    if len(machines) > 1 and not all(p.shard for m in runs.manifests for p in m.plans):
        yield "The runs come from different machines, so latencies may not compare."
    shares = {(n, m.gpu_share) for manifest in runs.manifests for n, m in manifest.models.items()}
    for name, share in sorted((name, share) for name, share in shares if share and share < 1):
        yield (
            f"CPU spill: only {text.share(share)} of {name} was in GPU memory, "
            "so its latency includes work on the CPU."
        )
    if swapping := sum("swapping" in flags for flags in runs.episodes["flags"]):
        yield (
            f"In {text.counted(swapping, 'episode')}, an arm's models did not fit in memory "
            "together, so its latency includes loading them in turn."
        )
    if crowded := int((runs.episodes["concurrency"] > 1).sum()):
        yield (
            f"Contended latency: {text.counted(crowded, 'episode')} shared a server with others, "
            "so an episode alone would be quicker."
        )


def _speed(findings: Findings) -> Iterator[str]:
    seconds = findings.breakdown.seconds.sum()
    if (worked := seconds["prefill"] + seconds["decode"]) and seconds["prefill"] > MOSTLY * worked:
        tuned = all(manifest.server.tuning for manifest in findings.runs.manifests)
        yield f"Reading prompts took {text.share(seconds['prefill'] / worked)} of model time. " + (
            "More tasks from each suite would spread the cost of its fixed prompts."
            if tuned
            else "With one slot, a server drops each role's cached prompt for the next. "
            "Start it with OLLAMA_NUM_PARALLEL=4; before Ollama 0.30, add OLLAMA_NEW_ENGINE=1 "
            "and OLLAMA_MULTIUSER_CACHE=1 together."
        )
