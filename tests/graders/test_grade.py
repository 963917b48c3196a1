import pytest

from patternbench.errors import InputError
from patternbench.graders import check_grader, grade


@pytest.mark.parametrize(
    ("grader", "expected", "answer", "right"),
    [
        ("exact", "The Beatles", "beatles!", True),
        ("exact", "Beatles", "It is the Beatles", False),
        ("exact", "1200", "1,200.", True),
        ("exact", "3.5", "35", False),
        ("exact", "-5", "5", False),
        ("exact", ".5", "5", False),
        ("exact", "1/2", "12", False),
        ("f1", "Barack Obama", "Obama", True),
        ("f1:0.8", "Barack Obama", "Obama", False),
        ("f1", "3.5 km", "35 km", False),
        ("f1", "-5", "5", False),
        ("f1", "yes", "yes indeed", False),
        ("f1", "Obama", "", False),
        (" Auto ", 12, "twelve", True),
        ("auto", 12.0, "12.04", False),
        ("auto", 1e-7, "0.0000001", True),
        ("auto", 0, "0", True),
    ],
)
def test_verdict(grader, expected, answer, right):
    assert grade(answer, expected, grader) is right


@pytest.mark.parametrize(
    ("grader", "expected", "cause"),
    [
        ("fuzzy", "x", "unknown grader 'fuzzy'; choose from auto"),
        ("auto", " ", "empty"),
        ("auto", "**", "nothing to compare"),
        ("auto:1", "x", "takes no argument"),
        ("exact", "The", "nothing to compare"),
        ("f1:0", "x", "threshold"),
        ("f1:nan", "x", "threshold"),
        ("f1:high", "x", "threshold"),
    ],
)
def test_refusal(grader, expected, cause):
    with pytest.raises(InputError, match=cause):
        check_grader(grader, expected)
