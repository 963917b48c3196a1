"""A role's system prompt is a template with `{fields}`, which a variant may replace."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from patternbench.errors import InputError
from patternbench.records.episode import Message

INSTRUCTIONS = "{instructions}"
_FIELD = re.compile(r"(?<!\{)\{(\w+)}")
# ReWOO's planner has no other way to learn of its labels.
_LABEL = "#E1"


def fill(template: str, fields: Mapping[str, object]) -> str:
    """Put in the known fields. All other braces stay, such as those of an example in JSON."""
    return _FIELD.sub(lambda field: str(fields.get(field[1], field[0])), template)


@dataclass(frozen=True)
class RolePrompt:
    """`default` is the pattern's template, and `text` the user's."""

    default: str
    text: str

    def check(self) -> None:
        if not self.text.strip():
            raise InputError("it is empty")
        needed = [f"{{{name}}}" for name in _FIELD.findall(self.default)] + [_LABEL]
        for part in needed:
            if part in self.default and part not in self.text and part != INSTRUCTIONS:
                raise InputError(f"it lacks {part}, which the role needs")

    def in_place_of(self, default: str) -> str:
        # Every arm gets the suite's policy and the answer format.
        lacks_them = INSTRUCTIONS in default and INSTRUCTIONS not in self.text
        return f"{self.text}\n{INSTRUCTIONS}" if lacks_them else self.text

    def put_into(self, messages: list[Message], fields: Mapping[str, str]) -> list[Message] | None:
        """For a pattern that sends its constant itself. Return None if the messages lack that."""
        has_system = bool(messages) and messages[0].role == "system"
        system = messages[0].content if has_system else ""
        # `str.format` halves the doubled braces.
        forms = self.default, self.default.replace("{{", "{").replace("}}", "}")
        sent = (text for form in forms if (text := fill(form, fields).strip()) in system)
        if default := next(sent, None):
            system = system.replace(default, fill(self.in_place_of(self.default), fields), 1)
        elif self.default == INSTRUCTIONS:
            system = f"{fill(self.text, fields)}\n{system}"
        else:
            return None
        return [Message(role="system", content=system.strip()), *messages[has_system:]]
