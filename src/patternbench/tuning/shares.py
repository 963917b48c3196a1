"""Share out the time before the holdout: examples for all, and then an equal search for each."""

from collections.abc import Callable
from datetime import timedelta

from patternbench.base.threads import run_to_end
from patternbench.records.task import Example
from patternbench.runner.scheduler import time_limit
from patternbench.tuning.examples import add_references, can_be_example, from_episodes
from patternbench.tuning.inputs import Inputs
from patternbench.tuning.search import Search, Workshop
from patternbench.tuning.state import Account

# Of the whole time. The holdout also gets what the searches leave.
HOLDOUT_SHARE, REFERENCE_SHARE = 0.4, 0.05
# No pattern can have this name.
SHARED = "all patterns"


def search_all(inputs: Inputs, shop: Workshop, seconds: float, save: Callable[[], None]) -> None:
    state, patterns = shop.state, inputs.tunable

    def account(name: str, share: float) -> Account:
        return Account(share * seconds, state.spent.setdefault(name, {}), save)

    # The teacher's solving gets as much time as a pattern.
    each = (1 - HOLDOUT_SHARE - REFERENCE_SHARE) / (len(patterns) + bool(shop.teacher))
    shared = account(SHARED, REFERENCE_SHARE + each * bool(shop.teacher))
    if state.examples is None:
        state.examples = _shared_examples(shop, shared, REFERENCE_SHARE * seconds)
        save()
    with shared.charging("concurrency"):
        shop.trials.measure_concurrency()
    for number, pattern in enumerate(patterns, 1):
        if pattern.name not in state.results:
            own = account(pattern.name, each)
            left = timedelta(seconds=round(own.left()))
            line = f"{pattern.name}, pattern {number} of {len(patterns)}, has {left}."
            shop.console.print(line, markup=False)
            state.results[pattern.name] = Search(pattern, own, shop).run()
            save()


def _shared_examples(shop: Workshop, account: Account, reference_s: float) -> list[Example]:
    """Return examples from the training tasks' references, and the teacher's for the others."""
    job, tasks, examples = shop.trials.connection.job, shop.split.training, list[Example]()

    async def add_in_time() -> None:
        async with time_limit(reference_s):
            await add_references(job, tasks, examples)

    with account.charging("references"):
        run_to_end(add_in_time())
    known = {example.question for example in examples}
    unsolved = [task for task in tasks if can_be_example(task) and task.question not in known]
    if examples:
        shop.console.print(f"Examples from reference calls: {len(examples):,}.")
    if shop.teacher and unsolved:
        shop.console.print("The teacher solves training tasks.")
        [react], [suite] = shop.teacher.connection.job.patterns.values(), job.suites.values()
        with account.charging("teacher") as store:
            shop.trials.unload()
            records = shop.teacher.run(react, unsolved, account.left(), store)
            shop.teacher.unload()
        solved = from_episodes(unsolved, records, bool(suite.suite_tools.names))
        shop.console.print(f"Examples from the teacher: {len(solved):,} of {len(records):,} tasks.")
        return examples + solved
    return examples
