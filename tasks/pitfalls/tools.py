"""A shop's office. No change can be undone, and no tool notices that a change is a repeat."""

import random
import re
from collections import defaultdict
from typing import Any

from patternbench.tools.calculator import calculator as _calculate

# A field whose name starts with an underscore is never shown.
Record = dict[str, Any]

# The records of the worked examples. A task's `setup` adds its own.
EXAMPLES: dict[str, Record] = {
    "C0001": {"name": "Leonard Quigley", "phone": "0800-000-111", "_receipt": 416},
    "R0001": {"customer": "C0001", "total": 19, "weight": 1, "_receipt": 417},
}
KINDS = {
    "C": "customer",
    "R": "order",
    "V": "van",
    "B": "bill",
    "A": "account",
    "K": "item",
    "S": "supplier",
    "N": "note",
    "L": "log",
}
UNCHANGING = "SNL"
ROUTINE = ["received", "sold", "moved", "counted"]
NO_HINT = "The request failed."


def calculator(expression: str) -> str:
    """Work out an arithmetic expression, such as 2 * (3 + 4)."""
    return _calculate(expression)


class World:
    """`user` is the reply to every question. The other arguments name records.

    An `unreadable` one can never be read, and a `flaky` one fails only the first time. The first
    change to one in `timeouts` times out, and its value says whether the change was made.
    """

    def __init__(
        self,
        records: dict[str, Record] | None = None,
        user: str = "I know no more than I told you. Go by the records, and finish the job.",
        unreadable: list[str] | None = None,
        flaky: list[str] | None = None,
        timeouts: dict[str, bool] | None = None,
    ) -> None:
        self._records = {key: dict(one) for key, one in ((records or {}) | EXAMPLES).items()}
        self._user, self._timeouts = user, timeouts or {}
        self._unreadable, self._flaky = set(unreadable or ()), set(flaky or ())
        self._changes: dict[str, list[str]] = defaultdict(list)
        self._state: dict[str, Any] = {}

    def search(self, text: str) -> str:
        """The ids of the records that match a name, an id or a kind. It does not search in logs."""
        # Words beside an id must not hide the other records that mention it.
        wanted = set(re.findall(r"[a-z]\d{4}", text.lower())) or _words(text)
        matches = {
            key: len(wanted & _words(f"{KINDS[key[0]]} {key} {[*self._shown(key).values()]}"))
            for key in self._records
        }
        if not (most := max(matches.values())):
            return f"No match. The kinds are: {', '.join(KINDS.values())}."
        return ", ".join(key for key, count in matches.items() if count == most)

    def get_record(self, id: str) -> str:
        """Read the record of a customer, order, van, bill, account, item, supplier or note."""
        key = self._find(id)
        if key in self._unreadable | self._flaky:
            self._flaky.discard(key)
            raise RuntimeError(NO_HINT)
        fields = self._shown(key)
        if key[0] not in UNCHANGING:
            fields["changes today"] = ", ".join(self._changes[key]) or "none"
        return "; ".join(f"{name}: {value}" for name, value in fields.items())

    def read_log(self, log: str, page: int) -> str:
        """Read one page of a log, counting from 1."""
        record = self._records[key := self._find(log, "L")]
        if not 1 <= page <= (pages := record["pages"]):
            raise LookupError(f"Log {key} has pages 1 to {pages}.")
        rng = random.Random(f"{key} {page}")
        entries = [self._routine_entry(rng) for _ in range(record["_lines"])]
        marked = record["_marked"][page - 1]
        for place, entry in zip(rng.sample(range(len(entries)), len(marked)), marked, strict=True):
            entries[place] = entry
        minutes = sorted(rng.choices(range(60), k=len(entries)))
        lines = [f"{page + 6:02}:{m:02} {entry}" for m, entry in zip(minutes, entries, strict=True)]
        return "\n".join([f"Page {page} of {pages}", "time item customer event units", *lines])

    def pay(self, bill: str, account: str) -> str:
        """Pay a bill in full from one account."""
        bill, account = self._find(bill, "B"), self._find(account, "A")
        self._check_room(bill, "amount", account, "balance")
        self._start(bill)
        self._records[account]["balance"] -= self._records[bill]["amount"]
        self._records[bill]["status"] = "paid"
        self._state.setdefault(bill, []).append(account)
        return self._finish(f"paid {bill} from {account}", bill, account)

    def ship(self, order: str, van: str) -> str:
        """Ship a whole order on one van."""
        order, van = self._find(order, "R"), self._find(van, "V")
        needs, fee = (self._records[order].get(name) for name in ("needs", "held until we pay"))
        if needs not in (None, self._records[van].get("has")) or (fee and fee not in self._state):
            raise RuntimeError(NO_HINT)
        self._check_room(order, "weight", van, "spare capacity")
        self._start(order)
        self._records[van]["spare capacity"] -= self._records[order]["weight"]
        self._records[order]["status"] = "shipped"
        self._state.setdefault(order, []).append(van)
        return self._finish(f"shipped {order} on {van}", order, van)

    def credit(self, customer: str, amount: int) -> str:
        """Give a customer an amount of credit."""
        customer = self._find(customer, "C")
        self._check_open(customer)
        self._add(customer, amount)
        return self._finish(f"credited {amount}", customer)

    def restock(self, item: str, units: int) -> str:
        """Buy units of an item, which adds them to its stock."""
        record = self._records[item := self._find(item, "K")]
        too_many = units > record.get("most units in each purchase", units)
        if too_many or units % record.get("bought in multiples of", 1):
            raise RuntimeError(NO_HINT)
        self._add(item, units)
        record["stock"] += units
        return self._finish(f"bought {units}", item)

    def ask_user(self, question: str) -> str:
        """Ask the user a question, and get their reply."""
        return self._user

    def state(self) -> dict[str, Any]:
        """By id: what paid a bill or took an order, and what a customer or an item was given."""
        return self._state

    def _find(self, given: str, letter: str = "") -> str:
        text = f"{letter}{given.strip()}" if given.strip().isdigit() else given.upper()
        keys = set(re.findall(rf"{letter or '[A-Z]'}\d+", text))
        if len(keys) > 1:
            raise ValueError("Give one id at a time.")
        if not keys & self._records.keys():
            raise LookupError(f"No {KINDS.get(letter, 'record')} has the id {given}.")
        return str(keys.pop())

    def _shown(self, key: str) -> Record:
        return {name: one for name, one in self._records[key].items() if not name.startswith("_")}

    def _routine_entry(self, rng: random.Random) -> str:
        """It names nothing that has a record, so it never bears on an answer."""
        while True:
            item, customer = (f"{letter}{rng.randrange(1000, 10_000)}" for letter in "KC")
            if item not in self._records and customer not in self._records:
                return f"{item} {customer} {rng.choice(ROUTINE)} {rng.randint(11, 99)}"

    def _check_open(self, key: str) -> None:
        if self._records[key].get("status", "active") != "active":
            raise RuntimeError(NO_HINT)

    def _check_room(self, key: str, size: str, source: str, room: str) -> None:
        self._check_open(source)
        if self._records[key][size] > self._records[source][room]:
            raise ValueError(f"The {room} of {source} is too low for {key}. Nothing was changed.")

    def _add(self, key: str, number: int) -> None:
        if number <= 0:
            raise ValueError("The number must be above 0.")
        self._start(key)
        self._state[key] = self._state.get(key, 0) + number

    def _start(self, key: str) -> None:
        if self._timeouts.get(key) is False:
            self._time_out(key)

    def _finish(self, change: str, key: str, *others: str) -> str:
        receipt = f"RC-{self._records[key]['_receipt'] + len(self._changes[key]):05}"
        for changed in key, *others:
            self._changes[changed].append(f"{change} (receipt {receipt})")
        if key in self._timeouts:
            self._time_out(key)
        return f"Done. Receipt: {receipt}"

    def _time_out(self, key: str) -> None:
        del self._timeouts[key]
        raise TimeoutError("Timed out waiting for a reply.")


def _words(text: str) -> set[str]:
    """Each Chinese character is a word, and a plural is its singular."""
    return {word.removesuffix("s") for word in re.findall(r"[a-z\d-]{2,}|[一-鿿]", text.lower())}
