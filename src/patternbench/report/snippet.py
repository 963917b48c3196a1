"""What a report says of how to use the pick."""

from collections.abc import Sequence
from typing import NamedTuple

from patternbench.report.text import plain


class Snippet(NamedTuple):
    notes: Sequence[str] = ()
    # Those of `patternbench.agent`. There are none unless it would build what was measured.
    arguments: Sequence[str] = ()

    @property
    def code(self) -> list[str]:
        if not self.arguments:
            return []
        return [
            "import patternbench",
            "",
            plain(f"agent = patternbench.agent({', '.join(self.arguments)})"),
            'print(agent.invoke("Your question"))',
        ]


NO_SNIPPET = Snippet()
