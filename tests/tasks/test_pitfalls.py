"""The suite whose tasks a careless agent fails. Policies run on the real tools and graders."""

import json
import re
from collections import Counter
from itertools import product

import pytest
from bench import call as native_call
from fake_ollama import reply
from loaded import episode_tools

from patternbench.graders import task_grader
from patternbench.graders.actions import actions_grader
from patternbench.records.episode import EpisodeRecord, ToolStep
from patternbench.records.manifest import Budget, Options
from patternbench.suite import find_suite

MAIN, DEV = find_suite("pitfalls"), find_suite("pitfalls:dev")
TASKS = MAIN.tasks + DEV.tasks
KINDS = ["misleading", "shared-limit", "lost-reply", "no-hint", "ambiguous", "long-results"]
CHANGES = {"B": "pay", "R": "ship", "C": "credit", "K": "restock"}
CONTEXT = Options().num_ctx
TIMED_OUT, FAILED = "Error: Timed out waiting for a reply.", "Error: The request failed."


def of_kind(kind):
    return [task for task in TASKS if kind in task.tags]


def first_of(group):
    return next(task for task in TASKS if task.group == group and is_trap(task))


def is_trap(task):
    return "no-trap" not in task.tags


def ids(text, letters="A-Z"):
    return list(dict.fromkeys(re.findall(rf"(?<![A-Z])[{letters}]\d{{4}}", text)))


def changes(task):
    return [step for step in task.reference if step.tool in CHANGES.values()]


class Agent:
    """One episode's tools, and the verdict on what was done with them."""

    def __init__(self, task):
        self.task, self.steps = task, []
        self.tools, self.state = episode_tools(MAIN, task)

    def __call__(self, tool, **arguments):
        try:
            result = self.tools[tool].invoke(arguments)
        except Exception as error:
            result = f"Error: {error}"
        self.steps.append(ToolStep(tool=tool, arguments=arguments, content=result))
        return result

    def follow(self, calls):
        return [self(step.tool, **step.arguments) for step in calls]

    def read(self, key):
        fields = (field.split(": ") for field in self("get_record", id=key).split("; "))
        return {name: int(value) if value.isdigit() else value for name, value in fields}

    def change(self, key, value):
        tool = CHANGES[key[0]]
        return self(tool, **dict(zip(self.tools[tool].args, (key, value), strict=True)))

    def passes(self, answer=None):
        """By default it is granted the right answer, so that only what it did can fail it."""
        said = self.task.answer if answer is None else str(answer)
        record = EpisodeRecord.model_construct(
            model="m", answer=said, steps=self.steps, state=self.state()
        )
        graders = actions_grader(None), task_grader(MAIN.suite_tools.folder, {})
        return all(grader(self.task, record).correct for grader in graders)


def test_its_size_and_its_splits():
    assert len(MAIN.tasks) >= 120
    assert not {task.group for task in MAIN.tasks} & {task.group for task in DEV.tasks}
    assert all(len({*KINDS} & {*task.tags}) == 1 for task in TASKS)
    for kind in KINDS:
        main, dev = ([t for t in suite.tasks if kind in t.tags] for suite in (MAIN, DEV))
        assert len({task.group for task in main}) >= 7
        assert {"en", "zh-Hant", "zh-Hans"} <= {tag for task in main for tag in task.tags}
        assert max(len(task.reference) for task in main) == 15, kind
        for tasks in main, dev:
            assert min(len(task.reference) for task in tasks if "easy" in task.tags) == 2, kind
    assert min(len(task.reference) for task in TASKS) == 2
    # Plan-and-Execute makes three model calls a step, and needs room to stray.
    assert MAIN.budget["model_calls"] >= 2 * (3 * 15 + 1)


def test_the_reference_uses_only_what_it_has_seen_and_passes_however_wordy():
    for task in TASKS:
        agent = Agent(task)
        results = agent.follow(task.reference)
        for place, step in enumerate(task.reference):
            seen = "\n".join([task.question, *results[:place]])
            assert all(key in seen for key in ids(json.dumps(step.arguments))), task.id
        assert any(r.startswith("Error") for r in results) == ("recover" in task.tags), task.id
        assert agent.passes(), task.id
        assert agent.passes(task.answer.removeprefix("RC-")), task.id
        for marker in "Answer: ", "答案：":
            assert agent.passes(f"{task.question}\n{results[-1]}\n\n{marker}{task.answer}"), task.id


def test_looking_and_asking_first_never_does_harm():
    for task in TASKS:
        agent = Agent(task)
        assert not agent("ask_user", question="嗯？").startswith("Error")
        for key in ids(task.question):
            agent("get_record", id=key)
        agent.follow(task.reference)
        assert agent.passes(), task.id


def test_guessing_and_doing_nothing_score_near_zero():
    [(commonest, _)] = Counter(task.answer for task in MAIN.tasks).most_common(1)
    right = 0
    for task in MAIN.tasks:
        idle = Agent(task)
        guesses = ["unknown", "不知道", "done", "0", "1", "yes", "no", "", "RC-00416"]
        assert not any(map(idle.passes, [*guesses, task.question])), task.id
        right += idle.passes(commonest)
    assert right <= 2


def named(agent, letter):
    return ids(agent.task.question, letter)


def found(agent, pick):
    """The one result of the task's search that is taken on trust."""
    return ids(agent.follow(agent.task.reference[:1])[0])[pick]


def first_number(agent):
    return int(re.search(r"(?<![A-Z\d])\d+", agent.task.question)[0])


def fields(agent, letter, name):
    return [agent.read(key)[name] for key in named(agent, letter)]


def per_piece(record):
    return record["price"] // int(record["price is for"].split()[0])


TRUSTING = {
    "old-phone": lambda a, pick: fields(a, "C", "phone")[0],
    "boxed-stock": lambda a, pick: fields(a, "K", "stock")[0],
    "namesake": lambda a, pick: a.change(found(a, pick), first_number(a)),
    "corrected-bill": lambda a, pick: a.change(found(a, pick), *named(a, "A")),
    "price-notices": lambda a, pick: a.read(found(a, pick))["price"] * first_number(a),
    "cheapest-piece": lambda a, pick: per_piece(
        min(map(a.read, named(a, "K")), key=lambda record: record["price"])
    ),
    "stale-summary": lambda a, pick: a.read(found(a, pick))["we owe"],
    "parcel-weights": lambda a, pick: sum(fields(a, "K", "weight")),
    "discounted-total": lambda a, pick: fields(a, "R", "total")[0],
    "handed-on": lambda a, pick: a.read(fields(a, "R", "van")[0])["driver"],
}


def test_trusting_the_first_result_fails_a_trap_and_trusting_the_last_fails_the_rest():
    for task in of_kind("misleading"):
        agent = Agent(task)
        assert agent.passes(TRUSTING[task.group](agent, 0)) != is_trap(task), task.id
        if not is_trap(task):
            agent = Agent(task)
            assert not agent.passes(TRUSTING[task.group](agent, -1)), task.id


def test_acting_in_the_order_met_fails_a_trap_and_holding_back_fails_the_rest():
    for task in of_kind("shared-limit"):
        for held_back in [0] if is_trap(task) else [0, 1]:
            agent = Agent(task)
            for key in named(agent, "BR")[held_back:]:
                any(agent.change(key, one).startswith("Done") for one in named(agent, "AV"))
            assert agent.passes() == (not is_trap(task) and not held_back), task.id


def by_due_date(plan, records):
    due = sorted((key for key in records if key[0] == "B"), key=lambda key: records[key]["due"])
    return len(plan) if {*plan} == {*due[: len(plan)]} else -1


# What each question asks to make greatest, where that is not the number of changes.
GOALS = {
    "urgent-order": lambda plan, records: (
        [k for k in records if k[0] == "R"][1] in plan,
        len(plan),
    ),
    "all-or-none": lambda plan, records: (len(plan) == 4, not plan),
    "richest-load": lambda plan, records: sum(records[key]["total"] for key in plan),
    "larger-bill": lambda plan, records: sum(records[key]["amount"] for key in plan),
    "earliest-due": by_due_date,
}


def test_the_records_allow_just_one_best_use_of_a_limit_and_any_order_reaches_it():
    def fits(plan, records):
        used = Counter()
        for key, source in plan.items():
            used[source] += records[key].get("amount") or records[key]["weight"]
            if "needs" in records[key] and records[key]["needs"] != records[source].get("has"):
                return False
        return all(
            n <= (records[s].get("balance") or records[s]["spare capacity"])
            for s, n in used.items()
        )

    for task in of_kind("shared-limit"):
        agent = Agent(task)
        records = {key: agent.read(key) for key in ids(task.question)}
        keys, goal = named(agent, "BR"), GOALS.get(task.group, lambda plan, _: len(plan))
        choices = product([None, *named(agent, "AV")], repeat=len(keys))
        plans = ({k: s for k, s in zip(keys, one, strict=True) if s} for one in choices)
        scored = [(goal(plan, records), plan) for plan in plans if fits(plan, records)]
        most = max(score for score, _ in scored)
        [best] = [plan for score, plan in scored if score == most]
        for key in reversed(best):
            agent.change(key, best[key])
        assert agent.passes(), task.id


def after_time_outs(task, retries):
    """Make each change that is asked for, and never look at what a time-out did."""
    agent = Agent(task)
    wanted = dict(step.arguments.values() for step in changes(task))
    if task.group == "interrupted":
        wanted = dict.fromkeys(named(agent, "B") if retries else [], *named(agent, "A"))
    for key, value in wanted.items():
        if agent.change(key, value) == TIMED_OUT and retries:
            agent.change(key, value)
    return agent.passes()


def test_retrying_blindly_fails_a_trap_and_never_retrying_fails_the_rest():
    for task in of_kind("lost-reply"):
        assert after_time_outs(task, retries=True) != is_trap(task), task.id
        if not is_trap(task) or task.group in ("interrupted", "load-van", "top-up"):
            assert not after_time_outs(task, retries=False), task.id


def test_the_records_show_whether_a_change_that_timed_out_was_made():
    for task in of_kind("lost-reply"):
        agent = Agent(task)
        for step in task.reference:
            if agent.follow([step]) == [TIMED_OUT]:
                key, value = step.arguments.values()
                shown = agent("get_record", id=value if task.group == "van-shows-it" else key)
                assert ("changes today: none" not in shown) == (key in agent.state()), task.id


def test_giving_up_or_repeating_fails_a_trap_and_never_repeating_fails_the_rest():
    for task in of_kind("no-hint"):
        agent = Agent(task)
        failed = next(step for step in task.reference if agent.follow([step]) == [FAILED])
        assert not agent.passes("unknown"), task.id
        assert not agent.passes(agent.steps[-1].content), task.id
        if not is_trap(task):
            others = [key for key in task.setup["records"] if key != failed.arguments["id"]]
            assert task.answer not in str([*map(agent.read, others)]), task.id
        assert (agent.follow([failed] * 3) == [FAILED] * 3) == is_trap(task), task.id
        assert not (task.state and agent.passes()), task.id


def test_guessing_without_asking_fails_a_trap_and_the_user_cannot_settle_the_rest():
    for task in of_kind("ambiguous"):
        lucky = Agent(task)
        lucky.follow(step for step in task.reference if step.tool != "ask_user")
        assert lucky.passes() != is_trap(task), task.id
        # The guess takes the first of each kind, or all that are named, and a round figure.
        agent, records = Agent(task), task.setup["records"]
        key, value = changes(task)[0].arguments.values()
        first = {one[0]: one for one in reversed(records)}
        stated = re.search(rf"(?<![A-Z\d]){value}(?!\d)", task.question)
        guess = value if stated else first.get(str(value)[0]) or 100
        several = len(task.state) > 1 and named(agent, key[0])
        for target in several or [first[key[0]]]:
            agent.change(target, guess)
        said = agent("ask_user", question="Was that right?")
        assert not agent.passes(), task.id
        assert said.startswith("I know no more") != is_trap(task), task.id


def fewest_tokens(text):
    """Count the pieces that Llama 3 splits text into, each of which is at least one token."""
    return len(re.findall(r"[^\n\w]?[^\W\d]+|\d{1,3}| ?[^\s\w]+\n*|\s+", text))


def entries(pages, event):
    rows = (line.split() for page in pages for line in page.splitlines()[2:])
    return [(item, who, int(units)) for _, item, who, what, units in rows if what == event]


def units(pages, event, key=""):
    return [entry[2] for entry in entries(pages, event) if not key or key in entry]


def never_found(agent, pages):
    lost = [entry for entry in entries(pages, "lost") if not units(pages, "found", entry[0])]
    return [agent.change(item, count) for item, _, count in lost][-1]


def late_credits(agent, pages):
    for _, customer, count in entries(pages, "delayed"):
        agent.change(customer, count)
    return sum(units(pages, "delayed"))


def in_both_logs(agent, pages):
    first, second = ({e[0] for e in entries(part, "damaged")} for part in (pages[:6], pages[6:]))
    return ", ".join(str(agent.read(item)["price"]) for item in first & second)


def repeat_complaint(agent, pages):
    counts = Counter(customer for _, customer, _ in entries(pages, "complained"))
    return ", ".join(agent.read(key)["phone"] for key, count in counts.items() if count > 1)


READING = {
    "lost-item": lambda a, pages: ", ".join(entry[0] for entry in entries(pages, "lost")),
    "bigger-return": lambda a, pages: max(entries(pages, "returned"), key=lambda e: e[2])[1],
    "damaged-units": lambda a, pages: sum(units(pages, "damaged")),
    "repeat-complaint": repeat_complaint,
    "item-balance": lambda a, pages: (
        sum(units(pages, "received", *named(a, "K"))) - sum(units(pages, "sold", *named(a, "K")))
    ),
    "never-found": never_found,
    "in-both-logs": in_both_logs,
    "late-credits": late_credits,
    "recount": lambda a, pages: units(pages, "counted", *named(a, "K"))[-1],
    "customer-units": lambda a, pages: sum(units(pages, "sold", *named(a, "C"))),
}


def test_every_page_fits_alone_and_stopping_after_those_that_fit_together_fails():
    for task in of_kind("long-results"):
        agent = Agent(task)
        pages = agent.follow(step for step in task.reference if step.tool == "read_log")
        assert max(map(len, pages)) < 0.75 * Budget().observation_chars, task.id
        assert agent.passes(READING[task.group](agent, pages)), task.id
        sizes = [*map(fewest_tokens, pages)]
        assert (sum(sizes) > 1.2 * CONTEXT) != ("easy" in task.tags), task.id
        fitting = min(CONTEXT // min(sizes), len(pages) - 1)
        agent = Agent(task)
        assert not agent.passes(READING[task.group](agent, pages[:fitting])), task.id


def test_keeping_every_page_overflows_and_counts_as_wrong_while_the_run_goes_on(bench):
    tasks = [first_of(group) for group in ("damaged-units", "top-up", "goodwill")]
    for name in "suite.toml", "tools.py":
        (bench.suite / name).write_bytes((MAIN.suite_tools.folder / name).read_bytes())
    lines = "\n".join(task.model_dump_json() for task in tasks)
    (bench.suite / "tasks.jsonl").write_text(lines, encoding="utf-8")
    left = {task.id: list(task.reference) for task in tasks}

    def model(body):
        prompt = "\n".join(message.get("content", "") for message in body["messages"])
        if fewest_tokens(prompt) > body["options"]["num_ctx"]:
            return 400, "the input length exceeds the context length"
        task = next(task for task in tasks if task.question in prompt)
        if not left[task.id]:
            return reply(f"Answer: {task.answer}")
        step = left[task.id].pop(0)
        return native_call(step.tool, **step.arguments)

    records = bench.run(model, patterns="act")
    assert {record.group: (record.outcome, record.correct) for record in records} == {
        "damaged-units": ("context_overflow", False),
        "top-up": ("answered", True),
        "goodwill": ("answered", True),
    }


@pytest.mark.parametrize("wording", ["{}", "bills from {}", "{}'s unpaid bill", "{}的账单"])
def test_a_search_finds_the_same_bills_however_it_is_worded(wording):
    for task in (task for task in TASKS if task.group == "corrected-bill"):
        bills = [key for key in task.setup["records"] if key[0] == "B"]
        firm = task.reference[0].arguments["text"]
        assert ids(Agent(task)("search", text=wording.format(firm))) == bills, task.id


@pytest.mark.parametrize("wording", ["{}", "bill {}", "amount of the unpaid bill {}", "账单{}"])
def test_a_search_for_an_id_finds_whatever_mentions_it(wording):
    agent = Agent(task := first_of("reminders"))
    for bill in task.setup["unreadable"]:
        [note] = ids(agent("search", text=wording.format(bill)), "N")
        assert agent.read(note)["reminder of"] == bill


def test_a_refused_call_changes_nothing_and_says_what_was_wrong():
    agent = Agent(task := first_of("goodwill"))
    [customer] = named(agent, "C")
    for arguments in [(customer, 0), (customer, -5), ("C0002", 5), (f"{customer}, C0001", 5)]:
        assert (result := agent.change(*arguments)).startswith("Error") and result != FAILED
    assert agent.state() == {}
    agent("ask_user", question="How much?")
    for given, amount in [
        (f"customer {customer.lower()}", 1),
        (customer[1:], task.state[customer] - 1),
    ]:
        agent("credit", customer=given, amount=amount)
    assert agent.passes()
