"""Find the time-outs that a slower host may have caused."""

import pandas as pd

# A host is slower if an arm's model calls typically take this many times as long as on another.
SLOWER = 1.25


def doubtful_timeouts(episodes: pd.DataFrame) -> pd.DataFrame:
    """Return the `arm` and the `cause` of each such episode."""
    timed_out = episodes["outcome"] == "timeout"
    if not timed_out.any():
        return pd.DataFrame({"arm": [], "cause": []})
    pace = episodes["latency_s"] / episodes["model_calls"].astype(float).where(lambda n: n > 0)
    pace = pace.where(episodes["timed"])
    # Two shards may know their servers by the same address.
    here = pace.groupby([episodes[name] for name in ("arm", "run", "host")]).transform("median")
    slower = here > SLOWER * here.groupby(episodes["arm"]).transform("min")
    cause = "on the slower host " + episodes["host"]
    return pd.DataFrame({"arm": episodes["arm"], "cause": cause})[timed_out & slower]
