"""Put a variant's prompt in the place of the one that a pattern gives a role."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from patternbench.errors import InputError
from patternbench.records.episode import Message

INSTRUCTIONS = "{instructions}"
_FIELD = re.compile(r"(?<!\{)\{(\w+)}")
# ReWOO's planner has no other way to learn of its labels.
_LABEL = "#E1"


@dataclass(frozen=True)
class RolePrompt:
    """`default` is the pattern's template, and `text` the user's. Both may have `{fields}`."""

    default: str
    text: str

    def check(self) -> None:
        if not self.text.strip():
            raise InputError("it is empty")
        needed = [f"{{{name}}}" for name in _FIELD.findall(self.default)] + [_LABEL]
        for part in needed:
            if part in self.default and part not in self.text and part != INSTRUCTIONS:
                raise InputError(f"it lacks {part}, which the role needs")

    def apply(self, messages: list[Message], known: Mapping[str, str]) -> list[Message] | None:
        """Return the messages with the new prompt, or None if they do not have the default one."""
        has_system = bool(messages) and messages[0].role == "system"
        system = messages[0].content if has_system else ""
        found = re.search(self._pattern(known["instructions"]), system, re.DOTALL)
        if not found and self.default != INSTRUCTIONS:
            return None
        values = {**known, **(found.groupdict() if found else {})}
        text = self.text.strip()
        # Every arm gets the suite's policy and the answer format.
        if found and INSTRUCTIONS in self.default and INSTRUCTIONS not in text:
            text += f"\n{INSTRUCTIONS}"
        text = _FIELD.sub(lambda field: values.get(field[1], field[0]), text)
        content = (
            system[: found.start()] + text + system[found.end() :] if found else f"{text}\n{system}"
        )
        return [Message(role="system", content=content.strip()), *messages[has_system:]]

    def _pattern(self, instructions: str) -> str:
        pattern, seen = "", set()
        parts = _FIELD.split(self.default.strip())
        for place, part in enumerate(parts):
            if place % 2 == 0:
                # A template that is formatted has its own braces doubled.
                pattern += re.sub(r"(\\[{}])\1", r"\1{1,2}", re.escape(part))
            elif part == "instructions":
                pattern += re.escape(instructions)
            else:
                lazy = "?" if "".join(parts[place + 1 :]) else ""
                pattern += f"(?P={part})" if part in seen else f"(?P<{part}>.*{lazy})"
                seen.add(part)
        return pattern
