"""`number`, `list` and `regex`, and strictness. The examples are model-labelled."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patternbench import grade
from patternbench.errors import InputError
from patternbench.graders import GraderError, check_grader, is_bare

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@pytest.mark.parametrize(
    ("grader", "expected", "right", "wrong"),
    [
        ("number", "1200", ["**$1,200.00**", "一千兩百", "5 + 1195 = 1200"], ["-1200", "", "12"]),
        ("number", "3.33", ["3.330"], ["3.3333", "333"]),
        ("number", "0.3", ["0.30000000000000004"], ["0.3001"]),
        ("number", "0", ["0", "0.0", "none"], ["0.0000000001", "I don't know"]),
        ("number", "12", ["It is 12, not 13."], ["Either 12 or 13", "It is not 12."]),
        ("number", "-5", ["−5", "It is -5."], ["5"]),
        ("number", "$1,200", ["1200"], ["1201"]),
        ("number", "007", ["7", "007"], ["70"]),
        ("number", "12345678901234567", ["12,345,678,901,234,567"], ["12345678901234568"]),
        ("number:0.01", "3.14", ["3.15", "About 3.13.", "約３.１４１６"], ["3.151", "3.14 or 5"]),
        ("number:1%", "-200", ["-198", "-202"], ["-197.9", "200"]),
        ("Number： ±５％", "100", ["95"], ["94"]),
        ("number:1e-3", "0.5", ["1/2", "0.501", "50%"], ["0.502"]),
        ("number:1", "5 km", ["5.5", "6公里"], ["5 miles"]),
        ("number:0", "1,000,000", ["1 million", "100萬"], ["1000001"]),
        (
            "list",
            "Ann|Bob|Cy",
            [
                "cy, ann, bob",
                "Bob | Cy | Ann",
                "Based on the table, they are Cy, Bob, and Ann.",
                "Late today:\n1. Bob\n2. Cy\n3. Ann",
                "Ann (3 days), Bob (2 days) and Cy (1 day)",
                '["Cy", "Ann", "Bob"]',
            ],
            [
                "",
                "Ann, Bob",
                "Ann, Bob, Cy, Dee",
                "They are Dee, Ann, Bob, Cy.",
                "Ann, Dee, Bob, Cy",
                "Ann, Bob, Cy, Dee are late.",
                "Ann, Bob, Cy, Bank of Japan",
                "Ann, Bob, Cy, 12",
                "- Ann\n- Bob\n- Cy\n- Dee",
                "Ann, Bob or Cy",
                "Ann and Bob, but not Cy",
                "Joanna, Bob, Cy",
            ],
        ),
        (
            "list",
            "台北、高雄",
            ["高雄和臺北", "答案是高雄，台北。", "這兩個城市是台北與高雄。"],
            ["台北", "台北、高雄、台中", "有台中、台北和高雄。"],
        ),
        ("list", "a, b", ["b,a", "B; A"], ["a", "a, b, c"]),
        ("list", "1,200|3.5", ["3.50 and 1200"], ["35, 1200", "3.5, 1200, 7"]),
        ("list", "100,200,300", ["300,100,200", "200, 300, 100"], ["100,200"]),
        ("list", "2, 2, 3", ["3, 2, 2", "They are 2, 3 and 2."], ["2, 3", "2, 3, 3"]),
        ("list", "5|3", ["3, 5."], [".5, 3"]),
        ("list", "17,259", ["It is 17259."], ["17,259, Oslo"]),
        ("list", "Ann|Ann Lee", ["They are Ann Lee and Ann."], ["Ann Lee"]),
        ("list", "王小明|李大华", ["李大华和王小明都迟到了。"], ["王小明、李大华和张有为"]),
        ("list", "Ann", ["It is Ann."], ["Ann, Bob"]),
        ("list", "Trinidad and Tobago|Peru", ["Peru, Trinidad and Tobago"], ["Peru, Trinidad"]),
        ("regex", r"A-\d{3}\b", ["Order A-123."], ["a-123", "A-1234", ""]),
        ("regex", r"(?i)^(yes|是)$", ["Yes\n", "是"], ["yes and no"]),
        (r"regex:\d\d:\d\d", "any time", ["at 14:30"], ["any time"]),
        (r"regex:main\.py", "a file", ["See main.py"], ["main"]),
    ],
)
def test_verdicts(grader, expected, right, wrong):
    assert [answer for answer in right + wrong if grade(answer, expected, grader)] == right


@pytest.mark.parametrize(
    ("grader", "expected", "cause"),
    [
        ("number", "Paris", "needs one number"),
        ("number", "1, 2", "needs one number"),
        ("number", "3,5", "needs one number"),
        ("number", "2026-03-04", "needs one number"),
        *[(f"number:{bad}", "1", "tolerance") for bad in ("-1", "nan", "inf", "%", "0,01")],
        ("list", "| , |", "nothing to compare"),
        ("list:x", "a", "takes no argument"),
        ("regex", "(", "cannot use"),
        ("regex", "a{99999999999999999999}", "cannot use"),
        ("regex", "yes|", "empty answer"),
    ],
)
def test_refusals(grader, expected, cause):
    with pytest.raises(InputError, match=cause):
        check_grader(grader, expected)


def test_a_runaway_expression_is_ended_and_the_next_one_works(monkeypatch):
    monkeypatch.setattr("patternbench.graders.custom.REGEX_LIMIT_S", 0.5)
    with pytest.raises(GraderError, match="took over"):
        grade("a" * 60 + "!", "(a+)+$", "regex")
    assert grade("aaa", "(a+)+$", "regex")


@pytest.mark.parametrize(
    ("grader", "expected", "answer", "bare"),
    [
        ("auto", "1200", "**$1,200.**", True),
        ("auto", "台北", "台北。", True),
        ("auto", "unknown", "不知道", True),
        ("auto", "unknown", "「不知道」。", True),
        ("auto", "unknown", "查無此人", True),
        ("auto", "不知道", "**Unknown**", True),
        ("auto", "unknown", "抱歉，我不知道他的電話。", False),
        ("auto", "yes", "是的。", True),
        ("auto", "否", "No", True),
        ("auto", "no", "不是，他在台北。", False),
        ("auto", "42", "It is 42.", False),
        ("auto", "3.33", "3.3333", False),
        ("number:1", "42", "43", False),
        ("f1", "Barack Obama", "Obama", False),
        ("list", "Ann|Bob", "Bob and Ann.", True),
        ("list", "Ann|Bob", "They are Bob and Ann.", False),
        ("regex", r"\d+", "It is 42.", True),
    ],
)
def test_strictness(grader, expected, answer, bare):
    assert grade(answer, expected, grader)
    assert is_bare(answer, expected, grader) is bare


@quick
@given(st.integers(-(10**9), 10**9), st.integers(-30, 30), st.integers(0, 30))
def test_a_tolerance_is_an_exact_bound(cents, off, allowed):
    expected, answer, tolerance = (Decimal(n).scaleb(-2) for n in (cents, cents + off, allowed))
    verdict = grade(f"It is {answer:,}.", str(expected), f"number:{tolerance}")
    assert verdict is (abs(off) <= allowed)


ITEMS = st.sets(st.sampled_from(["Oslo", "New York", "Lima", "台北", "17", "2.5"]), min_size=1)


@quick
@given(
    ITEMS, ITEMS, st.sampled_from([", ", "|", "、", "\n", "; "]), st.sampled_from(["", "Answer: "])
)
def test_a_list_is_right_only_as_the_same_set(wanted, other, separator, lead):
    for items in (wanted, other, wanted | other):
        answer = lead + separator.join(sorted(items, reverse=True))
        may_be_translated = ("台北" in items) != ("台北" in wanted) and not items & wanted
        verdict = grade(answer, "|".join(sorted(wanted)), "list")
        assert verdict is (items == wanted) or (verdict is None and may_be_translated)


@quick
@given(st.text(max_size=60))
def test_any_reply_gets_a_verdict(answer):
    assert not grade(answer, "987654.321", "number:1%")
    assert not grade(answer, "Quito|Xanadu", "list")
