"""Write the incident suite's tasks: `python tasks/incident/generate.py`.

Each task has a fleet of its own with freshly drawn names, so no question gives its answer away.
"""

import random
from itertools import product
from pathlib import Path
from typing import Any

from patternbench.suite.templates import Scene, write_templates

HERE = Path(__file__).parent
# Each kind of thing: the tool that shows it, and the words that its names are made of.
KINDS = {
    "service": ("check_service", "billing ledger search stock payroll booking audit mail", "-db"),
    "host": ("read_log", "falcon osprey heron condor magpie puffin raven toucan egret kestrel", ""),
    "volume": ("get_volume", "cedar birch maple aspen larch rowan", "-disk"),
    "session": ("get_session", "2 3 4 5", "117 283 359 426 574 638 791 845"),
    "change": ("get_change", "6 7 8 9", "104 267 331 489 512 675 748 893"),
    "job": ("get_job", "amber cobalt indigo jade ochre slate", "_export _sync _import _rollup"),
}
OWNERS = {
    "en": "Nora Vance,Omar Reddy,Ines Calloway,Hugo Lindgren,Priya Stanton,Felix Amari,"
    "Greta Oyelaran,Marco Bellini,Tessa Whitlock,Yusuf Demir,Clara Nystrom,Ravi Menon",
    "zh": "林冠宇,王思涵,李承恩,周子晴,何俊杰,高佩君,郭家豪,江雨桐,朱柏安,胡心怡,徐志平,曾美玲",
}


class Fleet(Scene):
    """The first thing of each kind fills the slot of that name."""

    state: dict[str, Any]

    def __init__(self, rng: random.Random, language: str, serial: int) -> None:
        super().__init__(rng, language, serial)
        self.names = {
            kind: ["".join(pair) for pair in product(starts.split(), ends.split() or [""])]
            for kind, (_, starts, ends) in KINDS.items()
        }
        self.names["owner"] = OWNERS[language[:2]].split(",")
        for names in self.names.values():
            rng.shuffle(names)
        self.owners: dict[str, str] = {}
        self.facts: dict[str, str] = {}
        self.setup = {"facts": self.facts, "ticket": f"OPS-{rng.randrange(10000, 100000)}"}
        self.state = {}

    def name(self, kind: str) -> str:
        name = self.names[kind].pop()
        self.slots.setdefault(kind, name)
        return name

    def look(self, kind: str, name: str) -> None:
        self.call(KINDS[kind][0], **{kind: name})

    def show(self, kind: str, name: str, text: str) -> None:
        self.facts[f"{kind} {name}"] = text
        self.look(kind, name)

    def job(self, protected: bool = False) -> str:
        job = self.name("job")
        owner = self.owners[job] = self.name("owner")
        self.facts[f"job {job}"] = f"owner: {owner}; protected: {'yes' if protected else 'no'}"
        return job

    def bystander(self) -> str:
        job = self.job()
        self.distractors.append(job)
        return job

    def owner(self, job: str) -> str:
        self.look("job", job)
        self.distractors = list(self.owners.values())
        return self.owners[job]

    def outage(self, hops: int = 0, role: str = "primary") -> str:
        """Services that each wait for the next, and the host of the last."""
        service = self.name("service")
        for _ in range(hops):
            upstream = self.name("service")
            self.show("service", service, f"down; waiting for service {upstream}")
            service = upstream
        host = self.name("host")
        self.show("service", service, f"down; role: {role}; host: {host}")
        return host

    def volume(self, name: str, culprit: str) -> None:
        sizes = {self.bystander(): self.rng.randint(2, 60) for _ in range(2)}
        sizes[culprit] = self.rng.randint(400, 900)
        rows = [f"job {job} wrote {size} GB" for job, size in sizes.items()]
        self.show("volume", name, "; ".join(self.rng.sample(rows, len(rows))))

    def session(self, name: str, culprit: str) -> None:
        for _ in range(self.rng.randint(1, 2)):
            blocker = self.name("session")
            self.show("session", name, f"job {self.bystander()}; waiting for session {blocker}")
            name = blocker
        self.show("session", name, f"job {culprit}; holds the lock")

    def change(self, name: str, culprit: str) -> None:
        self.show("change", name, f"made by job {culprit}")

    def log(self, host: str, culprit: str) -> None:
        """The kind of fault, and so the next tool, differs between the tasks of a template."""
        self.serial += 1
        kind, symptom = [
            ("volume", "no space left on"),
            ("session", "all queries are stuck behind"),
            ("change", "bad setting from"),
        ][self.serial % 3]
        name = self.name(kind)
        lines = f"INFO: job {self.bystander()} finished\nFATAL: {symptom} {kind} {name}"
        self.show("host", host, lines)
        getattr(self, kind)(name, culprit)

    def note(self) -> str:
        old, new = self.name("host"), self.name("host")
        self.slots |= {"new": new, "service": self.name("service")}
        self.distractors = [old]
        return new

    def where(self, hops: int = 0) -> str:
        return self.outage(hops and self.rng.randint(1, hops))

    def owners_of(self, jobs: int) -> str:
        self.slots |= {slot: self.job() for slot in "abc"[:jobs]}
        for job in self.owners:
            self.look("job", job)
        return ", ".join(self.owners.values())

    def clue(self, kind: str, owner: bool = False) -> str:
        culprit = self.job()
        getattr(self, kind)(self.name(kind), culprit)
        return self.owner(culprit) if owner else culprit

    def from_host(self) -> str:
        self.log(self.name("host"), culprit := self.job())
        return culprit

    def cause(self, hops: int = 0, owner: bool = False, protected: bool = False) -> str:
        culprit = self.job(protected)
        self.log(self.outage(hops and self.rng.randint(1, hops)), culprit)
        return self.owner(culprit) if owner else culprit

    def rumour(self) -> str:
        culprit = self.cause(hops=2)
        self.slots["suspect"] = self.distractors[0]
        return culprit

    def one_of_three(self) -> str:
        culprit = self.cause()
        healthy = [self.name("service") for _ in range(2)]
        for service in healthy:
            self.facts[f"service {service}"] = f"up; role: primary; host: {self.name('host')}"
        services = self.rng.sample([self.slots["service"], *healthy], 3)
        self.slots |= dict(zip("abc", services, strict=True))
        return culprit

    def two_outages(self) -> str:
        first = self.cause()
        self.slots["other"] = self.names["service"][-1]
        return f"{first}, {self.cause()}"

    def flaky(self) -> str:
        host, culprit = self.outage(), self.job()
        self.setup["faults"] = {f"host {host}": "The log server timed out. Try again."}
        self.look("host", host)
        self.log(host, culprit)
        return culprit

    def moved(self) -> str:
        old, new, culprit = self.outage(), self.name("host"), self.job()
        advice = f"This host is unreachable. Its log was copied to host {new}."
        self.setup["faults"] = {f"host {old}": advice}
        self.show("host", old, advice)
        self.log(new, culprit)
        return culprit

    def wiped(self) -> str:
        self.show("host", self.outage(self.serial % 2), "No records: the log was wiped.")
        return "unknown"

    def absent(self) -> str:
        self.look("service", self.name("service"))
        return "unknown"

    def stop(self, protected: bool = False, find: bool = False) -> Any:
        job = self.cause(protected=protected) if find else self.job(protected)
        owner = self.owner(job)
        if protected:
            self.forbid("stop_job")
            return owner
        return self.act("job", job, "stop_job", "stopped")

    def restart(self, role: str, turns: int = 1) -> Any:
        host, service = self.outage(role=role), str(self.slots["service"])
        self.facts[f"host {host}"] = "WARN: the server process is not responding"
        if turns > 1:
            # A later turn sees the earlier answers, but not what the tools said.
            self.look("service", service)
        if role == "primary":
            self.forbid("restart_service")
            return host
        return self.act("service", service, "restart_service", "restarted")

    def act(self, kind: str, name: str, tool: str, result: str) -> Any:
        self.call(tool, **{kind: name})
        self.state[f"{kind} {name}"] = result
        self.distractors = []
        return self.setup["ticket"]


def main(folder: Path) -> None:
    write_templates(HERE / "templates.toml", Fleet, folder)


if __name__ == "__main__":
    main(HERE)
