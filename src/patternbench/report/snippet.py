"""What a report says of how to use the pick."""

from collections.abc import Sequence
from typing import NamedTuple

from patternbench.report.text import plain

LONGEST_LINE = 100


class Snippet(NamedTuple):
    notes: Sequence[str] = ()
    # Those of `patternbench.agent`. There are none unless it would build what was measured.
    arguments: Sequence[str] = ()
    # How to save the pick, or what it lacks.
    details: Sequence[str] = ()

    @property
    def code(self) -> list[str]:
        if not self.arguments:
            return []
        first, *rest = map(plain, self.arguments)
        call = [f"agent = patternbench.agent({', '.join([first, *rest])})"]
        if rest and len(call[0]) > LONGEST_LINE:
            call = [f"agent = patternbench.agent({first},", f"    {', '.join(rest)})"]
        return ["import patternbench", *call, 'print(agent.invoke("Your question"))']


NO_SNIPPET = Snippet()
