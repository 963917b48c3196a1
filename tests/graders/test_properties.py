import cn2an
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patternbench.graders import grade

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
KINDS = ["12", "0", "Ann Lee", "0912-345-678", "2026-03-04", "14:30", "no", "unknown", "王明, 3"]
FRAGMENTS = [
    *"0129 ,.-/:=%()|\n十万点年月日或不\0İ\ud800",
    "one ",
    "e99",
    "May ",
    "Answer: ",
    "Ann",
]
noise = st.lists(st.sampled_from(FRAGMENTS), max_size=16).map("".join)


@seeded
@given(st.integers(-(10**8), 10**8))
def test_a_number_is_right_in_every_spelling_and_its_neighbour_is_not(number):
    for spelling in (str(number), f"{number:,}", f"{number}.00", cn2an.an2cn(number)):
        assert grade(f"It is {spelling}.", number)
        assert grade(f"It is {spelling}.", number + 1) is False
        assert grade(f"It is {spelling} or {number + 1}.", number) is False
        assert grade(f"It is not {spelling}.", number) is False


@seeded
@given(st.decimals("1.1", "999.9", places=1))
def test_a_multiplier_is_part_of_its_number(number):
    for suffix, scale in {"k": 10**3, "萬": 10**4, "M": 10**6, "bn": 10**9, "×10^5": 10**5}.items():
        assert grade(f"{number}{suffix}", int(number * scale)) is True
        assert grade(f"{number}{suffix}", str(number)) is False


NAMES = st.sampled_from(["Ann Lee", "Oslo", "Bob Wu", "Physics", "台北", "王小明"])


@seeded
@given(NAMES, NAMES, st.sampled_from(["{} or {}", "{1} or {0}", "{1}, not {0}", "{1}; then {0}"]))
def test_a_name_beside_a_rival_is_never_surely_right(name, other, form):
    assert grade(f"Answer: {name}", name) is True
    assert name == other or not grade(form.format(name, other), name)


@seeded
@given(st.dates().filter(lambda day: day.year >= 1000))
def test_a_date_is_right_in_every_spelling(day):
    for spelling in (
        f"{day:%d %B %Y}",
        f"{day:%b %d, %Y}",
        f"{day.year}年{day.month}月{day.day}日",
    ):
        assert grade(f"On {spelling}.", day.isoformat())
        assert not grade(f"On {spelling}.", "0999-01-01")


@seeded
@given(noise, noise)
def test_noise_states_no_absent_name_and_raises_nothing(answer, question):
    for expected in KINDS:
        grade(answer, expected, question=question, distractors=[question])
    assert not grade(answer, "Zoe", question=question)
    assert not grade(answer, f"Zoe, {question}")


@pytest.mark.parametrize("unit", ["9", "1,", " ", "\u0301\u0316", "十", "---|"])
def test_a_megabyte_of_hostile_text_is_not_right(unit):
    assert not grade("x\n" + unit * (2**20 // len(unit.encode())) + "x", "12")


def test_an_expected_fraction_accepts_only_its_own_value():
    fractions = [(top, bottom) for bottom in (2, 3, 4, 5, 6, 8) for top in range(1, bottom)]
    for a, b in fractions:
        for c, d in fractions:
            assert grade(f"It is {c}/{d}.", f"{a}/{b}") == (a * d == b * c), (a, b, c, d)
    assert [grade(answer, "1/2") for answer in ("0.5", "50%", "0.54")] == [True, True, False]
