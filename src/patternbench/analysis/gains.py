"""Each pattern before and after `tune`, paired on the holdout."""

import math
from dataclasses import dataclass, replace

from patternbench.analysis.comparisons import Scores
from patternbench.analysis.load import Runs
from patternbench.analysis.statistics import ALPHA
from patternbench.analysis.summary import ArmSummary, summarise
from patternbench.records.settings import Prices
from patternbench.records.tuning import TunedPattern, Tuning


@dataclass(frozen=True)
class Gain:
    """If no candidate won, `after` is `before`, and the gain is exactly zero."""

    search: TunedPattern
    before: ArmSummary
    after: ArmSummary
    low: float = 0.0
    high: float = 0.0


def tuning_of(runs: Runs) -> Tuning | None:
    return runs.manifests[0].tuning if len(runs.manifests) == 1 else None


def gains(runs: Runs) -> list[Gain]:
    """The intervals hold together, and all looks together show a false gain in at most ALPHA."""
    if not (tuning := tuning_of(runs)):
        return []
    runs = replace(runs, episodes=runs.episodes[runs.episodes["task"].isin(tuning.holdout)])
    if runs.episodes.empty:
        return []
    arms = {arm.pattern: arm for arm in summarise(runs, Prices()) if arm.episodes}
    # Look k gets 1 / (k (k + 1)) of ALPHA for its lower ends, and those shares add up to one.
    claims = math.comb(tuning.look + 1, 2) * sum(bool(search.variant) for search in tuning.patterns)
    scores, found = Scores(runs.episodes), []
    for search in tuning.patterns:
        before, after = arms.get(search.pattern), arms.get(search.variant or search.pattern)
        if before and after:
            ends = (
                gain_interval(scores, before.label, after.label, claims) if search.variant else ()
            )
            found.append(Gain(search, before, after, *ends))
    return found


def gain_interval(scores: Scores, before: str, after: str, claims: int) -> tuple[float, float]:
    """Each end holds however the lost and unsure episodes would have gone."""
    least = scores.pair(scores.worst[after], scores.best[before])
    most = scores.pair(scores.best[after], scores.worst[before])
    level = 1 - ALPHA / claims
    return (least.interval(level)[0], most.interval(level)[1]) if least.tasks else (-1.0, 1.0)
