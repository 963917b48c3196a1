"""What a reader must know before trusting the figures."""

from patternbench.analysis.load import Runs
from patternbench.analysis.summary import ArmSummary


def same_tasks(runs: Runs, arms: list[ArmSummary]) -> bool:
    """Whether those of `arms` that have verdicts have them on the same tasks."""
    graded = runs.episodes[runs.episodes["correct"].notna()]
    graded = graded[graded["arm"].isin([arm.label for arm in arms])]
    arms_per_task = graded.groupby(["suite", "task", "task_hash"])["arm"].nunique()
    return bool((arms_per_task == graded["arm"].nunique()).all())


def notes(runs: Runs, arms: list[ArmSummary]) -> list[str]:
    found = []
    if runs.missing:
        found.append(
            f"* Incomplete: no verdict yet for {runs.missing:,} of the planned episodes. "
            "The same `run` command continues the run."
        )
    if ungraded := sum(arm.episodes - arm.graded for arm in arms):
        found.append(
            f"* Left out of accuracy: {ungraded:,} with a server or grader error. "
            "Server errors are left out of latency, calls and tokens too."
        )
    if any(arm.tokens_lower_bound for arm in arms):
        found.append("≥ The server gave no token count for some calls; the true mean is no lower.")
    if not same_tasks(runs, arms):
        found.append("The arms have verdicts on different tasks, so they do not compare directly.")
    if any(arm.variant for arm in arms):
        found.append("Settings in brackets differ between runs, and such arms are not pooled.")
    if any(manifest.hardware != runs.manifests[0].hardware for manifest in runs.manifests):
        found.append("The runs come from different machines, so latencies may not compare.")
    unsupported = (reason for manifest in runs.manifests for reason in manifest.unsupported)
    return found + [f"Unsupported: {reason}" for reason in dict.fromkeys(unsupported)]
