"""`Search`: try changes to one pattern, cheapest first, and keep each that wins on validation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rich.console import Console

from patternbench.base.source import fingerprint
from patternbench.job.connect import thinking_token_limit
from patternbench.job.patterns import Pattern
from patternbench.job.plan import sound_protocols
from patternbench.records.episode import EpisodeRecord, ModelStep
from patternbench.records.task import Example, Task
from patternbench.records.tuning import TunedPattern
from patternbench.report.text import counted, listed
from patternbench.suite.examples import most_similar
from patternbench.tuning.candidate import Candidate, file_name, load_variant
from patternbench.tuning.examples import can_be_example, distinct, fixed_set, from_episodes
from patternbench.tuning.split import Split
from patternbench.tuning.state import Account, State
from patternbench.tuning.teacher import Rewrite, ask, read_rewrite, rewrite_request
from patternbench.tuning.trials import Records, Trials
from patternbench.tuning.validation import Contest

# Of a pattern's time. The validation tasks are those that the untuned pattern meets in its share.
VALIDATION_SHARE, TRAINING_SHARE = 0.25, 0.2
FAILURES_A_REWRITE, MOST_REWRITES = 3, 8


@dataclass(frozen=True)
class Workshop:
    """What the searches of all patterns share."""

    split: Split
    trials: Trials
    teacher: Trials | None
    state: State
    # Where candidates' files go.
    folder: Path
    console: Console


class Search:
    """It depends only on stored episodes and replies, so after a kill it takes the same steps."""

    def __init__(self, pattern: Pattern, account: Account, shop: Workshop) -> None:
        self._pattern, self._account, self._shop = pattern, account, shop
        self._job, _, self._manifest = shop.trials.connection
        [self._suite] = self._job.suites.values()
        names = self._job.models_for(self._job.settings.models[0], pattern.name)
        self._models = {name: self._manifest.models[name] for name in names}
        self._best, self._result = Candidate(), TunedPattern(pattern=pattern.name)
        # Of the best candidate on validation tasks, and of the untuned pattern on training tasks.
        self._validated: Records = {}
        self._trained: Records = {}

    def run(self) -> tuple[TunedPattern, Candidate]:
        self._say("untuned, on the validation tasks")
        tasks = self._shop.split.validation
        met = self._trial(self._pattern, tasks, "validation", VALIDATION_SHARE)
        self._validated = {task: r for task, r in met.items() if r.correct is not None}
        self._result.validation_tasks = len(self._validated)
        self._result.out_of_time = not met
        self._say(self._standing(met))
        if not self._contest.is_lost({}):
            for candidate in self._candidates():
                if not self._challenge(candidate):
                    self._result.out_of_time = True
                if self._result.out_of_time or self._contest.is_lost({}):
                    break
        self._result.changes = self._best.changes
        return self._result, self._best

    @property
    def _contest(self) -> Contest:
        settings = self._job.settings
        return Contest(self._validated, settings.cost_weight, settings.limits)

    @property
    def _validation_tasks(self) -> list[Task]:
        return [task for task in self._shop.split.validation if task.id in self._validated]

    def _challenge(self, candidate: Candidate) -> bool:
        """Let the candidate replace the best if it wins. Return False if time ran out first."""
        name = f"{self._pattern.name}+{fingerprint(candidate.model_dump())[:6]}"
        folder = self._shop.folder / file_name(name)
        pattern = load_variant(
            name, candidate.as_variant(self._pattern, self._job.settings, folder)
        )
        tasks = self._shop.trials.runnable(pattern, self._validation_tasks)
        contest, is_protocol = self._contest, candidate.protocol != self._best.protocol

        def is_decided(records: Records) -> bool:
            # Some patterns send the same requests under every protocol.
            same = (
                _requests(one) == _requests(contest.best[task]) for task, one in records.items()
            )
            return contest.is_lost(records) or (is_protocol and bool(records) and all(same))

        self._say(f"trying {listed(candidate.changes, 9)}")
        records = self._trial(pattern, tasks, "candidates", is_decided=is_decided)
        self._result.candidates += bool(records)
        if is_won := contest.is_won(records):
            self._best, self._validated = candidate, self._validated | records
        self._say(f"{self._standing(records)}: {'kept' if is_won else 'not kept'}")
        return len(records) == len(tasks) or is_decided(records)

    def _candidates(self) -> Iterator[Candidate]:
        """Each is made only when its turn comes, from the best so far."""
        pool = self._example_pool()
        shown = self._pattern.fixed_examples(self._suite)
        if added := fixed_set(pool, shown):
            yield self._best.changed(counted(len(added), "fixed example"), examples=shown + added)
        rest = [example for example in pool if example not in self._best.examples]
        if any(most_similar(task.question, rest) for task in self._validation_tasks):
            phrase = f"the most similar of {counted(len(rest), 'example')}"
            yield self._best.changed(phrase, similar_examples=rest)
        # Protocols replace each other, so each starts from the same candidate.
        base = self._best
        for protocol in self._other_protocols():
            yield base.changed(f"protocol {protocol}", protocol=protocol)
        if options := self._thinking():
            yield self._best.changed("thinking", options=options)
        yield from self._rewrites()

    def _example_pool(self) -> list[Example]:
        """Run the untuned pattern where examples are lacking, or a teacher will read failures."""
        shared, tasks = self._shop.state.examples or [], self._shop.split.training
        if not self._shop.teacher:
            known = {example.question for example in shared}
            tasks = [t for t in tasks if can_be_example(t) and t.question not in known]
        if tasks:
            self._say("untuned, on the training tasks")
            self._trained = self._trial(self._pattern, tasks, "training", TRAINING_SHARE)
            self._say(self._standing(self._trained))
        own = from_episodes(tasks, self._trained, bool(self._suite.suite_tools.names))
        return distinct([*own, *shared])

    def _other_protocols(self) -> list[str]:
        """A protocol that the user has named is kept."""
        if self._pattern.protocol or self._job.settings.protocols != ["auto"]:
            return []
        used = {record.protocol for record in self._validated.values()}
        sound = sound_protocols(self._models, self._manifest.checkups)
        return [one for one in sound if one not in used]

    def _thinking(self) -> dict[str, object]:
        """Return the options for thinking, if every model can and the user has not decided."""
        options = self._job.options_for(self._pattern.name)
        can = all("thinking" in model.capabilities for model in self._models.values())
        if not can or "think" in options.model_fields_set:
            return {}
        room = max(options.num_predict, thinking_token_limit(options.num_ctx))
        return {"think": True, "num_predict": room}

    def _rewrites(self) -> Iterator[Candidate]:
        failures = iter([record for record in self._trained.values() if record.correct is False])
        for _ in range(MOST_REWRITES if self._shop.teacher else 0):
            if not (batch := list(islice(failures, FAILURES_A_REWRITE))):
                return
            if (reply := self._teachers_reply(texts := self._texts(), batch)) is None:
                self._result.out_of_time = True
                return
            new = read_rewrite(reply, texts)
            if not (names := [*new.prompts, *new.tool_descriptions]):
                self._say("the teacher's reply had no usable change")
                continue
            yield self._best.changed(
                f"the teacher's text for {listed(names)}",
                prompts=self._best.prompts | new.prompts,
                tool_descriptions=self._best.tool_descriptions | new.tool_descriptions,
            )

    def _texts(self) -> Rewrite:
        pattern, specs = self._pattern, self._suite.suite_tools.specs
        own = {role: prompt.text for role, prompt in pattern.prompts.items()}
        tools = {name: pattern.describe(spec).description for name, spec in specs.items()}
        return Rewrite(
            prompts=pattern.templates | own | self._best.prompts,
            tool_descriptions=tools | self._best.tool_descriptions,
        )

    def _teachers_reply(self, texts: Rewrite, failures: Sequence[EpisodeRecord]) -> str | None:
        teacher, replies = self._shop.teacher, self._shop.state.rewrites
        request = rewrite_request(texts, failures)
        if teacher and request.hash() not in replies and self._account.left():
            self._say(f"the teacher reads {counted(len(failures), 'failed episode')}")
            with self._account.charging("teacher"):
                self._shop.trials.unload()
                if reply := ask(teacher, request, self._account.left()):
                    replies[request.hash()] = "" if reply.error else reply.content
                    if reply.error:
                        self._say(f"the request to the teacher failed: {reply.content[:200]!r}")
                teacher.unload()
        return replies.get(request.hash())

    def _trial(
        self,
        pattern: Pattern,
        tasks: Sequence[Task],
        purpose: str,
        share: float = 1.0,
        is_decided: Callable[[Records], bool] = lambda records: False,
    ) -> Records:
        seconds = self._account.left(purpose, share)
        with self._account.charging(purpose) as store:
            return self._shop.trials.run(pattern, tasks, seconds, store, is_decided)

    def _standing(self, records: Records) -> str:
        verdicts = [record.correct for record in records.values()]
        unknown = f", {verdicts.count(None)} with no sure verdict" if None in verdicts else ""
        return f"{verdicts.count(True)} of {len(verdicts)} right{unknown}"

    def _say(self, line: str) -> None:
        self._shop.console.print(f"{self._pattern.name}: {line}.", markup=False)


def _requests(record: EpisodeRecord) -> list[str]:
    return [step.request for step in record.steps if isinstance(step, ModelStep)]
