import pytest
from made_runs import episode

from patternbench.analysis.reference import departure
from patternbench.records.episode import Call, ToolStep


@pytest.mark.parametrize(
    ("wanted", "given", "same"),
    [
        ("12 * 3", "12*3", True),
        ("Ann Lee", "ann lee", True),
        (12, "１２", True),
        ("12 * 3", "12 + 3", False),
        ("a > 5", "a < 5", False),
        ([1, 23], [12, 3], False),
    ],
)
def test_a_call_is_the_references_only_if_its_values_are(wanted, given, same):
    step = ToolStep(tool="f", arguments={"x": given}, content="", start_s=0, duration_s=0)
    reference = [Call(tool="f", arguments={"x": wanted})]
    said = departure(episode("t", steps=[step], reference=reference, tool_calls=1))
    assert said.startswith("It made the reference's calls" if same else "Step 1 called")
