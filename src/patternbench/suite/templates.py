"""Fill in a file of templates with seeded draws, for scripts that generate a suite's tasks.

A template is a TOML table: `tags`, the `case` method of a Scene to call with `given`, and a wording
in `en` and in one Chinese script. A list of wordings is a conversation. `like` takes the rest from
another template, and joins its group. `dev = true` keeps a template for the development split.
"""

import random
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from patternbench.records.episode import Call
from patternbench.records.task import Task
from patternbench.suite.authoring import call, write_suite

MOST_DRAWS = 1000


class Scene:
    """A task being built. A case method fills it in, and returns the answer, or else None."""

    def __init__(self, rng: random.Random, language: str, serial: int) -> None:
        self.rng, self.language = rng, language
        # Counts the tasks, so that those of one template can rotate through its variants.
        self.serial = serial
        self.slots: dict[str, object] = {}
        # Added to the template's own.
        self.tags: list[str] = []
        self.reference: list[Call] = []
        self.calls: list[Call] | None = None
        self.forbidden: list[Call] = []
        self.forbidden_text: list[str] = []
        self.distractors: list[str] = []
        self.setup: dict[str, Any] = {}
        self.state: dict[str, Any] | None = None

    def call(self, tool: str, /, **arguments: Any) -> None:
        self.reference.append(call(tool, **arguments))

    def forbid(self, tool: str, /, **arguments: Any) -> None:
        self.forbidden.append(call(tool, **arguments))

    def other_forms(self, answer: str) -> list[str]:
        """Return other ways to write the answer that are just as right."""
        return []


def write_templates(path: Path, kind: type[Scene], folder: Path) -> None:
    """Write three tasks of each template, one of them in Chinese.

    If no template is kept for the development split, that gets a fourth task of each.
    """
    templates = tomllib.loads(path.read_text(encoding="utf-8"))
    tasks: list[Task] = []
    dev: list[Task] = []
    asked = set()
    own_dev = any(template.get("dev") for template in templates.values())
    for number, (name, own) in enumerate(templates.items()):
        group = own.get("like", name)
        template = templates[group] | own
        (chinese,) = (key for key in template if key.startswith("zh-"))
        languages = {"1": "en", "2": "en", "3": chinese}
        if not own_dev:
            languages["dev"] = "en" if number % 3 else chinese
        for serial, (label, language) in enumerate(languages.items(), number):
            draws = _draws(f"{name}-{label}", group, template, kind, language, serial)
            task = next(task for task in draws if (task.question, *task.follow_ups) not in asked)
            asked.add((task.question, *task.follow_ups))
            (dev if label == "dev" or template.get("dev") else tasks).append(task)
    write_suite(folder, tasks, dev)


def _draws(
    name: str, group: str, template: dict[str, Any], kind: type[Scene], language: str, serial: int
) -> Iterator[Task]:
    wording = template[language]
    for attempt in range(MOST_DRAWS):
        scene = kind(random.Random(f"{name} {attempt}"), language, serial)
        answer = getattr(scene, template["case"])(**template.get("given", {}))
        if answer is None:
            continue
        turns = [wording] if isinstance(wording, str) else wording
        question, *follow_ups = (turn.format_map(scene.slots) for turn in turns)
        yield Task(
            id=name,
            question=question,
            follow_ups=follow_ups,
            answer=str(answer),
            also_accepted=scene.other_forms(str(answer)),
            distractors=[rival for rival in scene.distractors if rival != str(answer)],
            tags=[*template["tags"], *scene.tags, language],
            group=group,
            reference=scene.reference,
            calls=scene.calls,
            forbidden=scene.forbidden,
            forbidden_text=scene.forbidden_text,
            setup=scene.setup,
            state=scene.state,
        )
    raise ValueError(f"{name}: no new question in {MOST_DRAWS} draws")
