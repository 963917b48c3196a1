"""Has accuracy dropped by more than chance would explain?"""

from collections.abc import Iterator, Sequence

from patternbench.analysis.paired import ALPHA, Pairing, holm
from patternbench.analysis.power import detectable_gap
from patternbench.gate.verdict import ArmChange, Check
from patternbench.report import text


def adjusted_p_values(pairings: Sequence[Pairing]) -> list[float]:
    """One-sided, since a rise is no alarm. Each pairing is an arm's scores less the baseline's."""
    return holm([pairing.p_values()[0] for pairing in pairings])


def detectable_drop(pairing: Pairing, arms: int) -> float | None:
    return detectable_gap(pairing, ALPHA / arms, on_top=True)


def check_live(arm: ArmChange, pairing: Pairing, margin: float | None) -> Iterator[Check]:
    moved = f"accuracy went from {arm.before:.1%} to {arm.after:.1%} (p = {arm.p_adjusted:.2g})"
    yield Check(arm.label, "accuracy", "failed" if arm.p_adjusted <= ALPHA else "passed", moved)
    if margin is not None:
        # Every arm must pass, so this needs no correction.
        worst = max(0.0, -pairing.interval(1 - 2 * ALPHA)[0])
        message = f"the drop could be {text.points(worst)}, against a margin of {100 * margin:g}"
        if worst > margin:
            yield Check(arm.label, "margin", "open", f"{message}. More tasks would narrow it.")
        else:
            yield Check(arm.label, "margin", "passed", message)


def check_replay(arm: ArmChange) -> Iterator[Check]:
    message = f"{text.counted(len(arm.broke), 'task')} broke, and a replay has no noise"
    yield Check(arm.label, "accuracy", "failed" if arm.broke else "passed", message)
