"""The two ways to write a number. Python and DuckDB both read these patterns."""

from typing import NamedTuple

# Spaces of three widths, and the Swiss apostrophe.
GAPS = " \u00a0\u202f'’"


class Notation(NamedTuple):
    decimal: str
    thousands: str

    @property
    def pattern(self) -> str:
        """Leaves out codes: 007, +886912345678, 12E3, and more digits than a column can hold."""
        point, mark = f"[{self.decimal}]", f"[{self.thousands}]"
        grouped = f"[1-9][0-9]{{0,2}}(?:(?:{mark}[0-9]{{3}}){{1,4}}|(?:[{GAPS}][0-9]{{3}}){{1,4}})"
        if self.decimal == ".":
            grouped += "|[1-9][0-9]?(?:,[0-9]{2}){1,4},[0-9]{3}"  # Lakhs and crores.
        whole = f"[-−]?(?:0|[1-9][0-9]{{0,17}}|{grouped})|[+](?:0|[1-9][0-9]{{0,5}})"
        exponent = "(?:[eE][-+][0-9]{1,2})?"
        return f"(?:(?:{whole})(?:{point}[0-9]+)?|-?{point}[0-9]+){exponent}"

    @property
    def translation(self) -> tuple[str, str]:
        """Characters to find and their replacements. Those left over are dropped."""
        return f"{self.decimal}−{self.thousands}{GAPS}", ".-"

    def plain(self, text: str) -> str:
        old, new = self.translation
        return text.translate(str.maketrans(old[:2], new, old[2:]))


POINT = Notation(".", ",")
COMMA = Notation(",", ".")


def settle(proven: set[Notation], separator: str) -> Notation | None:
    """How a file means 1,234 and 1.234, given the notations that its other numbers prove."""
    # Programs separate with commas only where the comma is not the decimal mark.
    likely = proven | {POINT} if separator in ("", ",") else proven
    return next(iter(likely)) if len(likely) == 1 else None
