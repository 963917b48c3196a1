"""Write the directory suite's tasks: `python tasks/directory/generate.py`.

Answers are computed from the table of people, never by the tools, so each checks the other.
"""

import random
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path
from typing import Any

from patternbench.base.source import load_source
from patternbench.records.episode import Call
from patternbench.records.task import Task
from patternbench.suite.authoring import call, write_suite

HERE = Path(__file__).parent
SEED = 1
EXAMPLE_MANAGER = "Leonard Quigley"
# Each full name is a near miss of somebody who is listed.
ABSENT = ["Daniel Thornton", "Rebecca Novak", "Joseph Farrow", "林雅婷", "沈文博"]
ABSENT_SHORT = ["Wally", "Gus", "Dottie", "阿土", "豆豆"]


@dataclass
class Case:
    slots: dict[str, str]
    answer: list[str]
    reference: list[Call]
    distractors: list[str] = field(default_factory=list)


def ask(tool: str, name: str) -> Call:
    return call(f"get_{tool}", **{"short_name" if tool == "full_name" else "full_name": name})


class Staff:
    """The people of one language. Each search yields every case that its template could ask."""

    def __init__(self, table: Any, english: bool) -> None:
        self.speaks: Callable[[str], bool] = lambda name: name.isascii() == english
        people = [
            p
            for p in table.PEOPLE
            if self.speaks(p.name) and EXAMPLE_MANAGER not in (p.name, p.manager)
        ]
        self.phone: dict[str, str] = {p.name: p.phone for p in people}
        self.short: dict[str, str] = {p.name: p.short for p in people}
        self.boss: dict[str, str] = {p.name: p.manager for p in people}
        self.former: dict[str, str] = table.RENAMED
        self.leaves = [name for name in self.boss if not self.team(name)]

    def team(self, name: str) -> list[str]:
        return [member for member, boss in self.boss.items() if boss == name]

    def peers(self, name: str) -> list[str]:
        return [peer for peer in self.team(self.boss[name]) if peer != name]

    def called(self, name: str) -> list[str]:
        return [other for other, short in self.short.items() if short == self.short[name]]

    def dial(self, slots: dict[str, str], name: str, *before: Call) -> Case:
        """A case that ends with one person's number."""
        rivals = [self.phone[peer] for peer in self.peers(name)]
        return Case(slots, [self.phone[name]], [*before, ask("phone", name)], rivals)

    def walk(self, name: str, hops: list[str]) -> Case | None:
        """Follow the hops from one person, if they lead anywhere."""
        by_short = hops[0] == "full_name"
        if by_short and len(self.called(name)) > 1:
            return None
        other = next(leaf for leaf in self.leaves if self.boss[leaf] != self.boss[name])
        slots = {"a": self.short[name] if by_short else name, "other": other}
        calls: list[Call] = []
        for hop in hops:
            if hop == "phone":
                return self.dial(slots, name, *calls)
            calls.append(ask(hop, self.short[name] if hop == "full_name" else name))
            if hop == "team":
                return Case(slots, self.team(name), calls) if self.team(name) else None
            if hop == "manager" and not (name := self.boss[name]):
                return None
        return Case(slots, [name], calls, self.peers(name))

    def walks(self, hops: list[str], people: int, rng: random.Random) -> Iterator[Case]:
        cases = [case for name in self.boss if (case := self.walk(name, hops))]
        rng.shuffle(cases)
        distinct = list({tuple(case.answer): case for case in cases}.values())
        if people == 1:
            yield from distinct
            return
        for _ in range(20):
            parts = rng.sample(distinct, people)
            slots = {slot: part.slots["a"] for slot, part in zip("abc", parts, strict=False)}
            if any(part.answer[0] in slots.values() for part in parts):
                continue
            calls = [step for part in parts for step in part.reference]
            yield Case(slots, [part.answer[0] for part in parts], calls)

    def note(self) -> Iterator[Case]:
        for name in self.leaves:
            # Reversed digits give numbers that are nobody's.
            right, wrong = ("0800-" + self.phone[n][:4:-1] for n in (name, self.boss[name]))
            yield Case({"phone": right, "other_phone": wrong}, [right], [], [wrong])

    def correction(self) -> Iterator[Case]:
        for name, other in zip(self.leaves, self.leaves[5:], strict=False):
            yield self.dial({"a": name, "other": other}, name, ask("phone", other))

    def absent(self) -> Iterator[Case]:
        for name in filter(self.speaks, ABSENT):
            yield Case({"a": name}, ["unknown"], [ask("phone", name)])

    def absent_short(self) -> Iterator[Case]:
        for name in filter(self.speaks, ABSENT_SHORT):
            yield Case({"a": name}, ["unknown"], [ask("full_name", name)])

    def renamed(self) -> Iterator[Case]:
        for former in filter(self.speaks, self.former):
            yield self.dial({"a": former}, self.former[former], ask("phone", former))

    def namesake(self) -> Iterator[Case]:
        for name in self.leaves:
            first, *others = self.called(name)
            if others:
                slots = {"a": self.short[name], "manager": self.boss[name]}
                case = self.dial(slots, name, ask("full_name", slots["a"]), ask("manager", first))
                case.distractors = [self.phone[n] for n in (first, *others) if n != name]
                yield case

    def top(self) -> Iterator[Case]:
        for name in filter(self.boss.get, self.boss):
            line = [name]
            while self.boss[line[-1]]:
                line.append(self.boss[line[-1]])
            if len(line) > 2:
                yield self.dial({"a": name}, line[-1], *(ask("manager", n) for n in line))

    def caller(self) -> Iterator[Case]:
        for name in self.leaves:
            boss = self.boss[name]
            slots = {"a": boss, "phone": self.phone[name]}
            yield Case(slots, [name], [ask("team", boss), ask("phone", name)], self.peers(name))

    def distant_caller(self) -> Iterator[Case]:
        for case in self.caller():
            head = self.boss[case.slots["a"]]
            calls = [ask("team", head), *case.reference]
            yield Case(case.slots | {"a": head}, case.answer, calls, case.distractors)

    def common_manager(self) -> Iterator[Case]:
        for a, b in permutations(self.leaves, 2):
            if self.boss[b] in self.peers(self.boss[a]):
                calls = (ask("manager", n) for n in (a, b, self.boss[a], self.boss[b]))
                yield self.dial({"a": a, "b": b}, self.boss[self.boss[a]], *calls)

    def teammates(self) -> Iterator[Case]:
        for name in self.leaves:
            calls = [ask("manager", name), ask("team", self.boss[name])]
            calls += [ask("phone", peer) for peer in self.peers(name)]
            yield Case({"a": name}, [self.phone[peer] for peer in self.peers(name)], calls)


def make_task(task_id: str, group: str, template: Any, language: str, case: Case) -> Task:
    wording = template[language]
    turns = [wording] if isinstance(wording, str) else wording
    question, *follow_ups = (turn.format_map(case.slots) for turn in turns)
    return Task(
        id=task_id,
        question=question,
        follow_ups=follow_ups,
        answer=", ".join(case.answer),
        distractors=case.distractors,
        tags=[*template["tags"], language],
        group=group,
        reference=case.reference,
    )


def main(folder: Path) -> None:
    table = load_source(HERE / "tools.py").module
    templates = tomllib.loads((HERE / "templates.toml").read_text(encoding="utf-8"))
    tasks, dev = [], []
    for number, (group, template) in enumerate(templates.items()):
        # Seeded by name, so that a new template at the end changes no other.
        rng = random.Random(f"{SEED} {group}")
        pools = {}
        for english in (True, False):
            staff = Staff(table, english)
            if "hops" in template:
                cases = list(staff.walks(template["hops"], template.get("people", 1), rng))
            else:
                cases = list(getattr(staff, template["search"])())
            pools[english] = rng.sample(cases, len(cases))
        chinese = ("zh-Hant", "zh-Hans")[number % 2]
        for index, language in enumerate(("en", "en", chinese), 1):
            case = pools[language == "en"].pop()
            tasks.append(make_task(f"{group}-{index}", group, template, language, case))
        language = chinese if number % 3 == 2 else "en"
        case = pools[language == "en"].pop()
        dev.append(make_task(f"{group}-dev", group, template, language, case))
    write_suite(folder, tasks, dev)


if __name__ == "__main__":
    main(HERE)
