"""`Candidate`: changes to a pattern, which become an ordinary variant and its files."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from patternbench.errors import naming
from patternbench.job.patterns import Pattern, resolve
from patternbench.records.settings import Settings, Variant
from patternbench.records.store import replace_file
from patternbench.records.task import Example
from patternbench.suite.examples import examples_text


class Candidate(BaseModel):
    # A phrase for each step that led to it.
    changes: list[str] = []
    examples: list[Example] = []
    similar_examples: list[Example] = []
    protocol: Literal["native", "json", "text"] | None = None
    options: dict[str, Any] = {}
    prompts: dict[str, str] = {}
    tool_descriptions: dict[str, str] = {}

    def changed(self, phrase: str, **fields: Any) -> Self:
        changes = list(dict.fromkeys([*self.changes, phrase]))
        return self.model_copy(update=fields | {"changes": changes})

    def as_variant(self, base: Pattern, settings: Settings, folder: Path) -> Variant:
        """Write its texts to files in `folder`, and lay them over the base pattern's."""
        old = settings.variants.get(base.name) or Variant(pattern=base.code.spec)
        new: dict[str, Any] = {
            "protocol": self.protocol or old.protocol,
            "options": old.options | self.options,
        }
        for name, ending in ("prompts", "prompt"), ("tool_descriptions", "tool"):
            texts = getattr(self, name).items()
            own = {key: _write(folder, f"{key}.{ending}.md", f"{text}\n") for key, text in texts}
            new[name] = getattr(old, name) | own
        for name in "examples", "similar_examples":
            if examples := getattr(self, name):
                new[name] = _write(folder, f"{name}.jsonl", examples_text(examples))
        return old.model_copy(update=new)


def load_variant(name: str, variant: Variant) -> Pattern:
    return resolve(name, Settings(variants={name: variant}))


def file_name(name: str) -> str:
    return re.sub(r"[^\w.+-]", "-", name).lstrip(".")


def _write(folder: Path, name: str, text: str) -> Path:
    """A file that is there already may have been edited, and is kept."""
    if not (path := folder / file_name(name)).exists():
        with naming(folder):
            folder.mkdir(parents=True, exist_ok=True)
        replace_file(path, [text.encode(errors="replace")])
    return path
