"""Tell a reading of the clock in a prompt from a date or a time that is data."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*"
WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*|(?:星期|周)[一二三四五六日天])"
DATE = (
    r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    rf"|{MONTH} +\d\d?,? \d{{4}}|\d\d? {MONTH},? \d{{4}}"
)
ZONE = r"Z| ?[+-]\d\d:?\d\d| UTC| [A-Z]{1,3}T\b"
TIME = rf"(\d\d?):(\d\d)(?::\d\d(?:\.\d+)?)?(?: ?([AP]M))?(?:{ZONE})?"
# A date with any weekday and time, what `ctime` writes, a time alone, or Unix time.
READING = re.compile(
    rf"(?<!\d)(?:(?:{WEEKDAY},? )?(?:{DATE})(?:,? ?\(?{WEEKDAY}\)?)?(?:(?:T|,? | at )?{TIME})?"
    rf"|{WEEKDAY} {MONTH} +\d\d? {TIME} \d{{4}}|{TIME}|(?P<unix>\d{{10}})(?:\d{{3}}|\.\d+)?)(?!\d)"
)
# Code may read the clock as it is imported, before its episode starts.
SETUP = timedelta(minutes=10)
OFFSETS = [timedelta(minutes=30 * halves) for halves in range(-24, 29)]


class Period(NamedTuple):
    """When an episode ran. `end` is in its machine's time zone."""

    end: datetime
    seconds: float

    def zones(self, reading: re.Match[str]) -> set[object]:
        """Return the time zones in which a clock showed this during the period."""
        start = self.end - timedelta(seconds=self.seconds) - SETUP
        if reading["unix"]:
            is_within = start.timestamp() <= int(reading["unix"]) <= self.end.timestamp()
            return {UTC} if is_within else set()
        days, hour = _days(reading[0]), _time_of_day(reading[0])
        offsets: dict[object, timedelta] = {"local": self.end.utcoffset() or timedelta()}
        # A date or a time alone is right somewhere too often.
        offsets |= {one: one for one in (OFFSETS if days and hour else [timedelta()])}
        first, last = (moment.astimezone(UTC).replace(tzinfo=None) for moment in (start, self.end))
        return {
            zone
            for zone, offset in offsets.items()
            if _shows(days, hour, first + offset, last + offset)
        }

    def is_read_in(self, text: str) -> bool:
        return any(map(self.zones, READING.finditer(text)))


def until_now(seconds: float) -> Period:
    return Period(datetime.now().astimezone(), seconds)


def same_but_for_clock(old: str, then: Period, new: str, now: Period) -> bool:
    """Say whether two texts differ only where each has the time at which it was written."""
    if READING.sub("\0", old) != READING.sub("\0", new):
        return False
    pairs = zip(READING.finditer(old), READING.finditer(new), strict=False)
    return all(was[0] == its[0] or then.zones(was) & now.zones(its) for was, its in pairs)


def _days(reading: str) -> list[list[int]]:
    """Return the year, month and day, in both orders where the text leaves that open."""
    rest = re.sub(TIME, " ", reading)
    numbers = [int(number) for number in re.findall(r"\d+", rest)]
    if not numbers:
        return []
    numbers.remove(year := max(numbers))
    if month := re.search(MONTH, rest):
        return [[year, MONTHS.index(month[0][:3]) + 1, *numbers]]
    orders = [numbers] if rest.startswith(str(year)) else [numbers, numbers[::-1]]
    return [[year, *order] for order in orders]


def _time_of_day(reading: str) -> time | None:
    if not (found := re.search(TIME, reading)):
        return None
    hour = int(found[1]) % 12 + 12 * (found[3] == "PM") if found[3] else int(found[1])
    return time(hour % 24, int(found[2]) % 60)


def _shows(days: list[list[int]], hour: time | None, first: datetime, last: datetime) -> bool:
    def is_named(day: date) -> bool:
        return not days or [day.year, day.month, day.day] in days

    return any(
        is_named(day) and (hour is None or first <= datetime.combine(day, hour) <= last)
        for day in {first.date(), last.date()}
    )
