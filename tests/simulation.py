"""Seeded worlds of tasks with known accuracies, for checking the statistics."""

import numpy as np
from scipy import special

# How far the groups' difficulties spread, in standard deviations of one task's own luck.
SPREAD = 1.0


def scores(rng, accuracies, tasks, size, repeats=1):
    """A row of task scores for each arm, and each task's group.

    A group is hard or easy for all arms, and as much again for each arm on its own.
    """
    groups = np.arange(tasks) // size
    shared = rng.normal(size=groups[-1] + 1)
    own = rng.normal(size=(len(accuracies), groups[-1] + 1))
    ease = SPREAD * (shared + own)[:, groups] / np.sqrt(2)
    level = special.ndtri(accuracies)[:, None] * np.sqrt(1 + SPREAD**2)
    return rng.binomial(repeats, special.ndtr(level + ease)) / repeats, groups
