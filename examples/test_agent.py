"""Gate from pytest, in a project with a bench.toml, a recording and a baseline."""

import patternbench
from patternbench.gate import gate


def test_the_agent_has_not_regressed(tmp_path):
    run = patternbench.run(replay="ci/recording", out=tmp_path)  # Without `replay`, it is live.
    verdict = gate(run, "ci/baseline.json")
    assert verdict.passed, str(verdict)
