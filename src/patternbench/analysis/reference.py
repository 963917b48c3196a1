"""Where an episode left its task's reference calls."""

from patternbench.records.episode import Call, EpisodeRecord, ToolStep


def departure(record: EpisodeRecord) -> str | None:
    """Describe the last attempt's first call that the reference lacks, or the first that it missed.

    Calls may come in any order. None means that the reference or the calls are not known.
    """
    if record.reference is None or record.tool_calls is None:
        return None
    last_attempts = {step.turn: step.attempt for step in record.steps}
    owed = list(record.reference)
    for number, step in enumerate(record.steps, 1):
        if not isinstance(step, ToolStep) or step.attempt != last_attempts[step.turn]:
            continue
        if match := next((call for call in owed if step.makes(call)), None):
            owed.remove(match)
            continue
        made = Call(tool=step.tool, arguments=step.arguments)
        if not owed:
            return f"Step {number} called {made}, after all of the reference's calls."
        wanted = next((call for call in owed if call.tool == step.tool), owed[0])
        return f"Step {number} called {made}, where the reference has {wanted}."
    if owed:
        return f"It ended after step {len(record.steps)}, without calling {owed[0]}."
    return "It made the reference's calls, and no others."
