"""The time that `choose`, a subsample and `--race` need for a good pick, and `choose`'s errors.

python benchmarks/choose_replay.py runs/study/smollm2
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import replays
import simulation

from patternbench import load_runs
from patternbench.analysis.statistics import TASK, cluster_of

TRIALS = 300
TOLERANCE = 0.05


def stored(runs):
    episodes = load_runs(*runs).episodes
    # As in the recommendation, a lost episode counts against its arm.
    episodes["correct"] = episodes["correct"].fillna(False)
    episodes["tokens"] = episodes["input_tokens_known"] + episodes["output_tokens_known"]
    fields = (
        episodes.pivot_table(name, "arm", TASK).to_numpy(float)
        for name in ("correct", "tokens", "latency_s")
    )
    groups = cluster_of(episodes.groupby(TASK)["group"].first().reset_index())
    return replays.Table(*fields, groups.to_numpy())


def made(rng, accuracies, size):
    table = replays.evenly_priced(*simulation.scores(rng, accuracies, 300, size))
    return table.shuffled(rng)


def shares(name, tables, every):
    methods = {
        "a subsample": replays.subsample,
        "--race": replays.race,
        "choose": partial(replays.choose, every=every),
    }
    for method, replay in methods.items():
        print(f"{name}, {method}: {replays.share_needed(replay, tables):.0%}")


def errors(rng, arms, size):
    """The worst case: every arm but the best is just outside the tolerance."""
    accuracies = np.array([0.6] + [0.6 - TOLERANCE - 0.001] * (arms - 1))
    ends = [[*replays.choose(made(rng, accuracies, size), TOLERANCE)][-1] for _ in range(TRIALS)]
    wrong = np.mean([sure and pick != 0 for _, pick, sure in ends])
    print(f"{arms} arms, groups of {size}: sure and wrong in {wrong:.1%}")


def main(*runs):
    rng, study = np.random.default_rng(3), stored(runs)
    shares("the study", [study.shuffled(rng) for _ in range(TRIALS)], every=2)
    spread = [made(rng, np.linspace(0.2, 0.8, 12), 1) for _ in range(TRIALS)]
    shares("12 arms from 20% to 80%", spread, every=10)
    for arms in (2, 5):
        for size in (1, 5):
            errors(rng, arms, size)


if __name__ == "__main__":
    main(*sys.argv[1:])
