"""From stored runs to statistics. `Findings` computes each part when it is first used."""

from dataclasses import dataclass, field
from functools import cached_property

from patternbench.analysis.breakdown import Breakdown, Slices, break_down, by_shape, by_suite
from patternbench.analysis.comparisons import Comparison, compare
from patternbench.analysis.gains import Gain, gains
from patternbench.analysis.lengths import Lengths, by_length
from patternbench.analysis.load import Runs
from patternbench.analysis.recommendation import Recommendation, recommend
from patternbench.analysis.summary import ArmSummary, summarise
from patternbench.records.settings import COST_WEIGHT, Limits, Prices


@dataclass(frozen=True)
class Findings:
    runs: Runs
    limits: Limits = field(default_factory=Limits)
    prices: Prices = field(default_factory=Prices)
    cost_weight: float = COST_WEIGHT

    @cached_property
    def arms(self) -> list[ArmSummary]:
        return summarise(self.runs, self.prices)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return compare(self.runs.gradable)

    @cached_property
    def recommendation(self) -> Recommendation:
        return recommend(
            self.runs.gradable, self.comparisons, self.limits, self.prices, self.cost_weight
        )

    @cached_property
    def gains(self) -> list[Gain]:
        return gains(self.runs.gradable)

    @cached_property
    def breakdown(self) -> Breakdown:
        return break_down(self.runs)

    @cached_property
    def shapes(self) -> Slices:
        return by_shape(self.runs)

    @cached_property
    def suites(self) -> Slices:
        return by_suite(self.runs)

    @cached_property
    def lengths(self) -> Lengths:
        return by_length(self.runs)
