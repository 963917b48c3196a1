"""The findings in sentences: the recommendation, and the warnings that go with it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median

from patternbench.analysis import Findings
from patternbench.analysis.load import Runs
from patternbench.analysis.recommendation import RACED, Recommendation, Rival
from patternbench.analysis.statistics import TASK
from patternbench.analysis.summary import ArmSummary
from patternbench.analysis.timeouts import doubtful_timeouts
from patternbench.records.episode import EXTERNAL, JUDGE
from patternbench.records.manifest import Manifest
from patternbench.report import text
from patternbench.settings import Limits

MOST_NAMED = 3

# A comparison that can see no smaller gap than this decides little.
COARSE_GAP = 0.2
MOSTLY = 0.5


def advise(findings: Findings) -> list[str]:
    """Return the recommendation as sentences, of which the first is the headline."""
    found = findings.recommendation
    sentences = [
        *_cut_thinking(findings),
        *_uneven_timeouts(findings),
        *_choice(found, findings.prices.currency),
        *_caveats(found),
    ]
    if findings.breakdown.broken_tools:
        sentences.append("A tool failed on every call, so this may rank the arms on a broken tool.")
    if absent := findings.runs.absent_shards:
        sentences.append(f"This rests on part of a run: {absent}.")
    # An owner that every model shares, such as `hf:HuggingFaceTB/`, only lengthens a sentence.
    owners = {arm.model.rpartition("/")[0] for arm in findings.arms}
    if len(owners) != 1:
        return sentences
    return [sentence.replace(f" · {min(owners)}/", " · ") for sentence in sentences]


def _could_lead(findings: Findings, lost: Counter[str]) -> list[str]:
    """Return the arms that could rank first, had they been right in the episodes that they lost."""
    best = findings.recommendation.best
    return [
        arm.label
        for arm in findings.arms
        if best and arm.label != best.label and not arm.upper_bound and lost[arm.label]
        if (arm.accuracy or 0) + lost[arm.label] / arm.graded >= (best.accuracy or 0) - 1e-9
    ]


def _cut_thinking(findings: Findings) -> Iterator[str]:
    episodes = findings.runs.episodes
    cut = episodes["flags"].map(lambda flags: "thinking_cut_off" in flags).astype(bool)
    lost = Counter(episodes.loc[cut & ~episodes["correct"].fillna(True), "arm"])
    could_lead = _could_lead(findings, lost)
    if count := sum(lost[label] for label in could_lead):
        yield (
            f"Cut-off thinking may decide this ranking: {text.listed(could_lead)} could rank first "
            f"but for {text.counted(count, 'episode')} in which thinking "
            "reached `num_predict`. Raise it, or use --think off, and run again."
        )


def _uneven_timeouts(findings: Findings) -> Iterator[str]:
    found = doubtful_timeouts(findings.runs.episodes)
    if could_lead := _could_lead(findings, Counter(found["arm"])):
        causes = found.loc[found["arm"].isin(could_lead), "cause"]
        yield (
            f"Time-outs may decide this ranking: {text.listed(could_lead)} "
            "could rank first but for "
            f"{text.counted(len(causes), 'episode')} that timed out "
            f"{' or '.join(causes.unique())}. "
            "Raise --timeout, and run again."
        )


def timeout_notes(runs: Runs) -> Iterator[str]:
    for cause, arms in doubtful_timeouts(runs.episodes).groupby("cause")["arm"]:
        yield (
            f"Uneven time-outs: {text.counted(len(arms), 'episode')} of "
            f"{text.listed(arms.unique().tolist())} timed out {cause}, and may "
            "have finished otherwise."
        )


def tool_notes(warnings: Iterable[str]) -> list[str]:
    return [f"Broken tool: {warning}" for warning in warnings]


def _choice(found: Recommendation, currency: str) -> Iterator[str]:
    best, limits = found.best, _limits(found.limits)
    if found.verdict == "no_data":
        yield "Not enough evidence: no episode has a verdict yet."
    elif best is None and found.unresolved:
        candidates = text.listed([rival.arm.label for rival in found.unresolved])
        yield f"Not enough evidence: only {candidates} met your limits, on part of the tasks."
    elif best is None:
        yield f"No arm meets your limits: {limits}."
    else:
        within = " within your limits" if limits else ""
        if not best.accuracy:
            yield f"Not enough evidence: no arm{within} got a task right. Read the traces."
            return
        if found.verdict == "clear":
            yield f"Choose {best.label}: it is more accurate than every other arm{within}."
        elif found.verdict == "only_choice" and RACED in found.left_out.values():
            yield f"Choose {best.label}: it is the last arm in the race{within}."
        elif found.verdict == "only_choice":
            yield f"{best.label} is the only arm{within or ' to choose from'}."
        else:
            rivals = text.listed([rival.arm.label for rival in found.unresolved])
            yield (
                f"Not enough evidence to name a winner: {best.label} ranks first{within}, "
                f"but is not shown to be more accurate than {rivals}."
            )
        yield f"{best.label} {_performance(best, currency)}."
        floor = found.limits.min_accuracy
        if floor is not None and (best.ci_low or 0) < floor:
            yield f"Its interval reaches below your floor of {100 * floor:g}%."
        for rival in found.cheaper[:MOST_NAMED]:
            yield _cheaper(rival, best, found.cost)
        if more := found.cheaper[MOST_NAMED:]:
            yield f"The same holds for {text.listed([rival.arm.label for rival in more])}."
        yield from _detectable_gap(found)
    if found.direct == "as_good":
        yield "direct, with no tools, scored as well as any agent: these tasks may not need one."
    elif found.direct == "unresolved":
        yield "No agent is yet shown to beat direct, which has no tools."


def _performance(arm: ArmSummary, currency: str) -> str:
    tokens = text.tokens(arm.tokens_mean, arm.tokens_lower_bound)
    money = text.money(arm.money_mean, arm.money_lower_bound)
    price = "" if arm.money_mean is None else f" ({money} {currency})"
    return (
        f"scored {text.accuracy(arm).replace('(', '(95% interval ')} on "
        f"{text.counted(arm.tasks, 'task')}, with a median of {text.amount(arm.latency_p50_s)} s "
        f"and {tokens} tokens{price} an episode"
    )


def _cheaper(rival: Rival, best: ArmSummary, cost: str) -> str:
    bounded = best.money_lower_bound if cost == "money" else best.tokens_lower_bound
    or_less = " or less" if bounded else ""
    return (
        f"{rival.arm.label} is cheaper, at {text.share(rival.cost_ratio)}{or_less} of "
        f"the {cost}, and is not shown to be worse: it scored {text.share(rival.arm.accuracy)}, "
        f"and could be up to {text.points(rival.could_be_worse_by)} behind."
    )


def _detectable_gap(found: Recommendation) -> Iterator[str]:
    if found.detectable_gap is not None:
        yield f"These tasks can detect a gap of about {text.points(found.detectable_gap)} or more."
    elif found.unresolved:
        yield "There are too few independent tasks for any gap to be resolved."
    if rival := next((rival for rival in found.unresolved if rival.more_tasks), None):
        yield (
            f"If the gap to {rival.arm.label} is real, about "
            f"{text.roughly(rival.more_tasks or 0):,} more tasks like these would show it."
        )


def _caveats(found: Recommendation) -> Iterator[str]:
    for heading, reasons in (
        ("Outside your limits", found.outside_limits),
        ("Left out", found.left_out),
    ):
        if reasons:
            named = [f"{label} ({reason})" for label, reason in reasons.items()]
            yield f"{heading}: {text.listed(named, 6)}."
    if found.tasks_left_out and found.verdict != "no_data":
        left_out = text.counted(found.tasks_left_out, "task")
        yield f"Arms are ranked on shared tasks, which leaves out {left_out}."
    if found.episodes_without_verdict and found.verdict != "no_data":
        lacking = text.counted(found.episodes_without_verdict, "planned episode")
        yield (
            f"This is provisional, with no verdict on {lacking}. "
            "Any that were lost to errors count against their arm."
        )


def _limits(limits: Limits) -> str:
    phrases = []
    if limits.min_accuracy is not None:
        phrases.append(f"accuracy of at least {100 * limits.min_accuracy:g}%")
    if limits.max_latency is not None:
        phrases.append(f"median latency of at most {limits.max_latency:g} s")
    if limits.max_tokens is not None:
        phrases.append(f"at most {limits.max_tokens:,.10g} tokens an episode")
    return text.listed(phrases)


def same_tasks(runs: Runs, arms: list[ArmSummary]) -> bool:
    """Return whether those of `arms` that have verdicts have them on the same tasks."""
    graded = runs.episodes.loc[runs.episodes["correct"].notna(), ["arm", *TASK]]
    graded = graded[graded["arm"].isin([arm.label for arm in arms])]
    return bool((graded.groupby(TASK)["arm"].nunique() == graded["arm"].nunique()).all())


def notes(findings: Findings) -> list[str]:
    runs, arms = findings.runs, findings.arms
    unsupported = (reason for manifest in runs.manifests for reason in manifest.unsupported)
    faults = (warning for manifest in runs.manifests for warning in manifest.warnings)
    return [
        *(f"Set-up: {fault}." for fault in dict.fromkeys(faults)),
        *tool_notes(findings.breakdown.broken_tools),
        *_missing(runs, arms),
        *timeout_notes(runs),
        *_evidence(findings),
        *_grading(findings),
        *_unmetered(runs),
        *_own_setups(findings),
        *_conditions(runs, arms),
        *_speed(findings),
        *(f"Unsupported: {reason}" for reason in dict.fromkeys(unsupported)),
    ]


def _missing(runs: Runs, arms: list[ArmSummary]) -> Iterator[str]:
    if runs.missing:
        ungraded = sum(arm.outcomes.get("grader_error", 0) for arm in arms)
        live = not any(manifest.replay_of for manifest in runs.manifests)
        note = f"* Incomplete: no verdict yet for {runs.missing:,} of the planned episodes."
        if live and runs.missing > ungraded:
            note += " The same `run` command continues the run."
        if ungraded:
            note += " `rescore` grades stored answers again."
        yield note
    if bare := len(runs.episodes) - len(runs.gradable.episodes):
        yield (
            f"* No accuracy for {text.counted(bare, 'episode')} with no expected answer. "
            "`label` or `rescore --judge MODEL` gives them verdicts."
        )
    lost = Counter(runs.gradable.episodes.loc[lambda rows: rows["correct"].isna(), "arm"])
    if short := [arm for arm in arms if lost[arm.label]]:
        worst = [f"{arm.label} {text.share(arm.accuracy_at_worst)}" for arm in short]
        yield (
            f"* Left out of accuracy: {lost.total():,} with a "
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
    if judges := sorted({m.judge.model for m in findings.runs.manifests if m.judge}):
        check = "" if JUDGE in labelled else " A judge errs too: check it with `label`."
        yield f"Judged by {text.listed(judges)}, at no arm's cost.{check}"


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
        lists = {
            "it sets {}": sorted(set(options)),
            "its {} could not be passed on": sorted({n for one in setups for n in one.ignored}),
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
    for name in sorted({n for m in runs.manifests for n in _off_the_gpu(m)}):
        yield f"{name} ran on the CPU, though the machine has a GPU, so its latency is the CPU's."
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


def _off_the_gpu(manifest: Manifest) -> list[str]:
    has_gpu = manifest.hardware.gpus and not manifest.remote_hosts
    return [name for name, model in manifest.models.items() if has_gpu and model.gpu_share == 0]


def _speed(findings: Findings) -> Iterator[str]:
    seconds = findings.breakdown.seconds.sum()
    if (worked := seconds["prefill"] + seconds["decode"]) and seconds["prefill"] > MOSTLY * worked:
        servers = [manifest.server for manifest in findings.runs.manifests]
        # A private server is tuned as far as is safe, and the others manage their own cache.
        tuned = all(server.tuning is not None or server.kind != "ollama" for server in servers)
        yield f"Reading prompts took {text.share(seconds['prefill'] / worked)} of model time. " + (
            "More tasks from each suite would spread the cost of its fixed prompts."
            if tuned
            else "With one slot, a server drops each role's cached prompt for the next. "
            "Start it with OLLAMA_NUM_PARALLEL=4; before Ollama 0.30, add OLLAMA_NEW_ENGINE=1 "
            "and OLLAMA_MULTIUSER_CACHE=1 together, if that engine has the model's architecture."
        )
