from datetime import datetime, timedelta, timezone

import pytest

from patternbench.episode.clock_readings import Period, same_but_for_clock

THEN = Period(datetime.fromisoformat("2026-03-09T23:41:07.5-05:00"), 2)
NOW = Period(datetime.fromisoformat("2027-01-14T06:03:59.25+00:00"), 2)


def same(old, new):
    return same_but_for_clock(f"It is {old}. Go.", THEN, f"It is {new}. Go.", NOW)


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%f%z", "%Y-%m-%d %H:%M", "%d/%m/%Y", "%m/%d/%Y %I:%M %p"),
        *("%A, %B %d, %Y", "%a, %d %b %Y %H:%M:%S", "%c", "%H:%M", "%Y年%m月%d日 %H:%M"),
    ],
)
def test_the_local_time_may_move(form):
    assert THEN.is_read_in(THEN.end.strftime(form))
    assert same(THEN.end.strftime(form), NOW.end.strftime(form))


def test_unix_time_and_another_zone_may_move():
    assert same(THEN.end.timestamp(), NOW.end.timestamp())
    india = timezone(timedelta(hours=5.5))
    assert same(THEN.end.astimezone(india), NOW.end.astimezone(india))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2024-01-05", "2024-01-06"),
        ("2024-01-05", "2027-01-14"),
        ("2026-03-09", "2027-01-15"),
        ("2026-03-09 23:41", "2027-01-14 08:03"),
        ("10:00", "06:03"),
        ("2026-03-09, 4 left", "2027-01-14, 5 left"),
        ("0000-00-00 99:99", "9999-99-99"),
    ],
)
def test_data_may_not(old, new):
    assert not same(old, new)


def test_data_that_was_the_day_of_the_recording_stays():
    assert same("2026-03-09 and 23:41", "2026-03-09 and 06:03")
