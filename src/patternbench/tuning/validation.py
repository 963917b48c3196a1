"""Whether a candidate beats the best so far, on the validation tasks."""

import math
from dataclasses import dataclass

import numpy as np

from patternbench.records.settings import Limits
from patternbench.tuning.trials import Records


@dataclass(frozen=True)
class Contest:
    # The episodes of the best so far. Those with no sure verdict take no part.
    best: Records
    cost_weight: float
    limits: Limits

    def lead(self, records: Records, if_unmet: bool) -> int:
        """Return the tasks won less those lost, with `if_unmet` for a task that has not run."""
        verdicts = (
            (records[task].correct if task in records else if_unmet, best.correct)
            for task, best in self.best.items()
        )
        return sum(
            ours - theirs for ours, theirs in verdicts if not (ours is None or theirs is None)
        )

    def is_lost(self, records: Records) -> bool:
        return self.lead(records, if_unmet=True) <= 0

    def is_won(self, records: Records) -> bool:
        """It must get more right, by enough to pay for its tokens, and keep within the limits."""
        if (lead := self.lead(records, if_unmet=False)) <= 0:
            return False
        pairs = [(r.tokens, self.best[task].tokens) for task, r in records.items()]
        known = [(ours, theirs) for ours, theirs in pairs if ours and theirs]
        ours, theirs = np.mean(known, axis=0) if known else (0, 0)
        median, p95 = np.percentile([record.latency_s for record in records.values()], [50, 95])
        price = self.cost_weight * math.log2(ours / theirs) if known else 0
        return lead / len(self.best) > price and not self.limits.breach(1, median, p95, ours, ours)
