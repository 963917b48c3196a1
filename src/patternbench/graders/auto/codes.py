"""Phone numbers, ids and e-mail addresses: strings in which every character counts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from patternbench.graders.auto.mention import Mention, Value

_CODE = r"""(?<![a-z\d_])(?<!\d[.,])(?:
    (?P<email>[a-z\d][a-z\d._+-]{0,63}@[a-z\d-]{1,63}(?:\.[a-z\d-]{1,63}){1,5})
  | (?P<id>(?!(?:usd|ntd|twd|rmb|eur|x)\d)[a-z]{1,12}(?:[-_][a-z]{1,12})?[-_]?\d[a-z\d]{0,40}
        (?:[-_.]\d[a-z\d]{0,40}){0,8})
  | \+\d{1,3}(?:[ -]?\(?\d{1,4}\)?)(?:[ -]?\d{2,4}){2,4}
  | \(\d{2,4}\)\ ?\d{3,4}[ -]?\d{3,4}
  | (?:0\d{1,3}|1\d\d(?=\ \d{4}\ \d{4}))(?:\ \d{3,4}){2}
  | 0\d{1,3}\ \d{3,4}-\d{3,4}
  | \d{1,12}(?:-\d{1,12}){2,8}
  | \d{1,4}(?:\.\d{1,4}){2,8}
  | \d{3}-\d{4}
  | 0\d{1,40}(?:-\d{1,12})?
)(?![a-z\d]|\.\d)"""


@dataclass(frozen=True)
class Code:
    kind: str
    text: str

    @property
    def shape(self) -> str:
        """What the ids of one series share: K8399 is like D26, and unlike CF-65493."""
        return re.sub(r"\d+", "0", re.sub("[a-z]", "a", self.text))

    def accepts(self, given: Value) -> bool:
        if not isinstance(given, Code):
            return False
        national, international = sorted((self.text, given.text), key=lambda text: "+" in text)
        with_country = rf"\+\d{{0,3}}{re.escape(national.removeprefix('0'))}"
        return self.text == given.text or bool(re.fullmatch(with_country, international))


def find(text: str) -> Iterator[Mention]:
    for match in re.finditer(_CODE, text, re.VERBOSE):
        if match["email"]:
            code = Code("email", match[0])
        elif match["id"]:
            code = Code("id", re.sub(r"[-_](?!\d)|(?<!\d)[-_]", "", match[0]))
        else:
            # Dots only group a phone number; in a version or an address their places count.
            marks = r"[^\d+]" if re.fullmatch(r"\d{3,4}(\.\d{3,4}){2}", match[0]) else r"[^\d+.]"
            code = Code("digits", re.sub(marks, "", match[0]))
        yield Mention(*match.span(), code)
