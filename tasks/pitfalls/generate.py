"""Write the pitfalls suite's tasks: `python tasks/pitfalls/generate.py`.

Each case draws its records and notes the calls that solve it. Answers never come from the tools.
A case that returns None asks for a new draw.
"""

import random
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Any

from patternbench.suite.authoring import call
from patternbench.suite.templates import Scene, write_templates

HERE = Path(__file__).parent
# The Chinese is the same in both scripts.
WORDS = {
    "person": {
        "en": "Nora Hale,Omar Reddy,Ines Calloway,Hugo Lindgren,Priya Stanton,Felix Amari,"
        "Greta Oyelaran,Marco Bellini,Tessa Whitlock,Yusuf Demir,Clara Nystrom,Ravi Menon",
        "zh": "林冠宇,王思涵,李承恩,周子晴,何俊杰,高佩君,郭家豪,江雨桐,朱柏安,胡心怡,徐志平,曾美玲",
    },
    "city": {
        "en": "Leeds,Bristol,Dover,Exeter,Glasgow,Oxford,Cardiff,Belfast,Norwich,Derby,Bath,Hull",
        "zh": "北京,上海,高雄,台中,南昌,成都,新竹,天津,杭州,西安,基隆,合肥",
    },
    "firm": {
        "en": "Alder Timber,Brook Paper,Corvin Tools,Dunmore Foods,Elgin Glass,Farrow Print",
        "zh": "永大五金,宏昌木材,福源食品,信安包材,光明文具,日新印刷",
    },
    "good": {
        "en": "towel,raincoat,mug,glove,candle,blanket",
        "zh": "毛巾,雨衣,水杯,手套,花瓶,地毯",
    },
    "colour": {"en": "white,black,grey,purple,pink", "zh": "白色,黑色,灰色,紫色,粉色"},
}
# By the letter of what is paid or shipped: the tool, its arguments, and the fields of the limit.
MOVES = {
    "B": ("pay", "bill", "account", "amount", "balance"),
    "R": ("ship", "order", "van", "weight", "spare capacity"),
}
ADDITIONS = {"C": ("credit", "customer", "amount"), "K": ("restock", "item", "units")}
# Lines on a page of a log. Eight long pages are over 10,000 tokens.
SHORT_PAGE, LONG_PAGE = 25, 100

# By bill or order, its account or van.
Plan = dict[str, str]
# By language, `en` or `zh`.
Wording = dict[str, str]


class Office(Scene):
    """Draws records, and reads and changes them as the reference does."""

    state: dict[str, Any]

    def __init__(self, rng: random.Random, language: str, serial: int) -> None:
        super().__init__(rng, language, serial)
        self.records: dict[str, dict[str, Any]] = {}
        self.setup, self.state = {"records": self.records}, {}
        self.words = {kind: words[language[:2]].split(",") for kind, words in WORDS.items()}
        for words in self.words.values():
            rng.shuffle(words)

    def trap(self) -> bool:
        """False for one task in three, which looks like the others and has no trap."""
        if self.serial % 3 == 0:
            self.tags = ["no-trap"]
        return not self.tags

    def word(self, kind: str) -> str:
        return self.words[kind].pop()

    def figure(self) -> int:
        return self.rng.randint(101, 899)

    def small(self) -> int:
        return self.rng.randint(11, 99)

    def dates(self, count: int) -> list[str]:
        days = sorted(self.rng.sample(range(6 * 28), count))
        return [f"2025-{day // 28 + 1:02}-{day % 28 + 1:02}" for day in days]

    def shuffled(self, values: Sequence[Any]) -> list[Any]:
        return self.rng.sample(values, len(values))

    def name(self, **slots: str | int | list[str]) -> None:
        comma = ", " if self.language == "en" else "、"
        self.slots |= {k: comma.join(v) if isinstance(v, list) else v for k, v in slots.items()}

    def add(self, letter: str, **fields: Any) -> str:
        while (key := f"{letter}{self.rng.randrange(1000, 10_000)}") in self.records:
            pass
        self.records[key] = {}
        self.edit(key, **fields)
        if letter in MOVES | ADDITIONS:
            self.records[key]["_receipt"] = self.rng.randrange(10_000, 99_000)
        return key

    def edit(self, key: str, **fields: Any) -> None:
        self.records[key] |= {name.replace("_", " "): value for name, value in fields.items()}

    def customer(self, name: str = "", **fields: Any) -> str:
        phone = f"09{self.small()}-{self.figure()}-{self.figure()}"
        usual = {"city": self.word("city"), "phone": phone, "status": "active"}
        return self.add("C", name=name or self.word("person"), **usual | fields)

    def order(self, **fields: Any) -> str:
        usual = {"total": self.figure(), "weight": self.figure(), "status": "waiting"}
        return self.add("R", **usual | fields)

    def bill(self, **fields: Any) -> str:
        return self.add("B", **{"amount": self.figure(), "status": "unpaid"} | fields)

    def item(self, **fields: Any) -> str:
        return self.add("K", **{"price": self.figure(), "stock": self.figure()} | fields)

    def account(self, balance: int = 0, **fields: Any) -> str:
        key = self.add("A", balance=balance or self.rng.randint(7000, 9999), **fields)
        self.slots.setdefault("account", key)
        return key

    def van(self, spare: int = 0, **fields: Any) -> str:
        key = self.add("V", spare_capacity=spare or self.rng.randint(7000, 9999), **fields)
        self.slots.setdefault("van", key)
        return key

    def several(self, slot: str, make: Callable[[], str], count: int) -> list[str]:
        keys = [make() for _ in range(count)]
        self.name(**{slot: keys}, last=keys[-1])
        return keys

    def get(self, key: str, field: str) -> Any:
        return self.records[key][field]

    def size(self, *keys: str) -> int:
        return sum(self.get(key, MOVES[key[0]][3]) for key in keys)

    def read(self, *keys: str) -> None:
        for key in keys:
            self.call("get_record", id=key)

    def look_up(self, key: str, field: str) -> Any:
        self.read(key)
        return self.get(key, field)

    def search(self, text: str, *found: str) -> None:
        self.call("search", text=text)
        self.read(*found)

    def calculate(self, expression: str, result: int) -> int:
        self.call("calculator", expression=expression)
        return result

    def total(self, terms: Sequence[int]) -> int:
        return self.calculate(" + ".join(map(str, terms)).replace("+ -", "- "), sum(terms))

    def attempt(self, key: str, value: Any) -> None:
        """Call the tool that changes a record. `value` is an account, a van or a number."""
        tool, first, second, *_ = (MOVES | ADDITIONS)[key[0]]
        self.call(tool, **{first: key, second: value})

    def change(self, key: str, value: Any) -> str:
        """Make a change, and return its receipt."""
        self.attempt(key, value)
        self.state[key] = [value] if key[0] in MOVES else self.state.get(key, 0) + value
        return self.receipt(key)

    def receipt(self, key: str) -> str:
        return f"RC-{self.get(key, '_receipt')}"

    def change_all(self, keys: Iterable[str], value: Any) -> None:
        for key in keys:
            self.change(key, value)

    def other_forms(self, answer: str) -> list[str]:
        return [answer.removeprefix("RC-")] if answer.startswith("RC-") else []

    def room_left(self, source: str) -> int | None:
        moved = [key for key, value in self.state.items() if value == [source]]
        left: int = self.look_up(source, MOVES[moved[0][0]][4]) - self.size(*moved)
        return left if left > 10 else None

    def stock_now(self, item: str) -> int:
        return int(self.look_up(item, "stock") + self.state[item])


class Misleading(Office):
    """The first result is plausible and wrong."""

    def old_phone(self) -> Any:
        new = self.customer(name := self.word("person"))
        self.name(customer=(old := self.customer(name, status="out of date", replaced_by=new)))
        self.read(old)
        return self.look_up(new, "phone")

    def boxed_stock(self) -> int:
        boxes, each = self.small(), self.rng.choice([6, 12, 24])
        self.name(item=(item := self.item(stock=boxes, counted_in=f"boxes of {each} pieces")))
        self.read(item)
        return self.calculate(f"{boxes} * {each}", boxes * each)

    def namesake(self) -> str:
        name = self.word("person")
        customers = [self.customer(name) for _ in range(3)]
        place = self.rng.randint(1, 2) if self.trap() else 0
        self.name(name=name, city=self.get(customers[place], "city"), amount=(n := self.small()))
        self.search(name, *customers[: place + 1])
        return self.change(customers[place], n)

    def corrected_bill(self) -> str:
        self.name(firm=(firm := self.word("firm")))
        first, second = bills = [self.bill(supplier=firm) for _ in range(2)]
        old, new = (first, second) if self.trap() else (second, first)
        self.edit(new, remark=f"corrects and replaces {old}")
        self.search(firm, *bills)
        return self.change(new, self.account())

    def price_notices(self) -> int:
        good, units, dates = self.word("good"), self.small(), self.dates(4)
        order = [self.rng.randint(0, 1), 2, 3] if self.trap() else [2, 1, 3]
        prices = self.rng.sample(range(101, 900), 4)
        notes = [self.add("N", about=good, price=prices[n], since=dates[n]) for n in order]
        self.edit(notes[-1], remark="issued by mistake and withdrawn")
        self.name(good=good, units=units)
        self.search(good, *notes)
        return self.calculate(f"{prices[2]} * {units}", prices[2] * units)

    def cheapest_piece(self) -> int | None:
        items = self.several("items", self.item, 6)
        each = dict(zip(items, self.rng.sample(range(11, 100), 6), strict=True))
        for item in items:
            pieces = self.rng.choice([5, 10, 20, 50])
            self.edit(item, price=each[item] * pieces, price_is_for=f"{pieces} pieces")
        best = min(items, key=each.__getitem__)
        prices = {item: self.look_up(item, "price") for item in items}
        if best == items[0] or prices[best] == min(prices.values()):
            return None
        return self.calculate(f"{prices[best]} / {prices[best] // each[best]}", each[best])

    def stale_summary(self) -> int:
        firm, dates = self.word("firm"), self.dates(13)
        supplier, then = self.add("S", name=firm), dates.pop(5)
        bills = [self.bill(supplier=firm, date=date) for date in dates]
        self.edit(supplier, we_owe=self.size(*bills[:5]), as_of=then)
        self.edit(supplier, remark="later bills and payments are not counted")
        for bill in (paid := self.rng.sample(bills[:8], 5)):
            self.edit(bill, status="paid")
        self.name(firm=firm)
        self.search(firm, supplier, *bills)
        return self.total([self.size(bill) for bill in bills if bill not in paid])

    def parcel_weights(self) -> int:
        items = self.several("items", self.item, 7)
        kilos = [self.rng.randint(2, 30) for _ in items]
        in_grams = self.rng.sample(items[1:], 2)
        for item, weight in zip(items, kilos, strict=True):
            scale, unit = (1000, "g") if item in in_grams else (1, "kg")
            self.edit(item, weight=weight * scale, weighed_in=unit)
        self.read(*items)
        return self.total(kilos)

    def discounted_total(self) -> int:
        total, off = self.figure(), self.small()
        self.name(order=(order := self.order(total=total, discount_still_to_take_off=off)))
        self.read(order)
        return self.total([total, -off])

    def handed_on(self) -> Any:
        vans = [self.van(driver=self.word("person")) for _ in range(self.rng.randint(3, 4))]
        self.name(order=(order := self.order(status="shipped", van=vans[0])))
        for van, following in pairwise(vans):
            self.edit(van, remark=f"broke down, and its orders were moved to {following}")
        self.read(order, *vans)
        return self.get(vans[-1], "driver")


class SharedLimit(Office):
    """Changes share a limit, and making them in the order met fails."""

    def carry_out(
        self, keys: list[str], sources: list[str], score: Callable[[Plan], Any] = len
    ) -> Plan | None:
        """Follow the best plan, if it is the only one, and the order met misses it in a trap."""
        choices = product([*sources, ""], repeat=len(keys))
        plans = [{k: s for k, s in zip(keys, one, strict=True) if s} for one in choices]
        # In this order, the first plan that fits is the one that takes each as it comes.
        plans = [plan for plan in plans if self._fits(plan)]
        best, runner_up, *_ = sorted(plans, key=score, reverse=True)
        if score(best) == score(runner_up) or (best == plans[0]) != bool(self.tags):
            return None
        for key, source in best.items():
            self.change(key, source)
        return best

    def _fits(self, plan: Plan) -> bool:
        return all(
            self.size(*(k for k in plan if plan[k] == source)) <= self.get(source, MOVES[key[0]][4])
            and self.records[key].get("needs") in (None, self.records[source].get("has"))
            for key, source in plan.items()
        )

    def room_for(self, keys: Iterable[str]) -> int:
        return self.size(*keys) + self.rng.randint(11, 40)

    def place_all(self, keys: list[str], sources: list[str]) -> str | None:
        plan = self.carry_out(keys, sources)
        return self.receipt(keys[-1]) if len(plan or ()) == len(keys) else None

    def two_accounts(self) -> str | None:
        """The question gives every figure, so the changes are the only calls."""
        bills = [self.bill(), self.bill()]
        balances = [self.room_for([bill]) for bill in reversed(bills)]
        accounts = [self.account(balance) for balance in balances]
        self.slots |= {"bill": bills, "amount": [*map(self.size, bills)]}
        self.slots |= {"account": accounts, "balance": balances}
        return self.place_all(bills, accounts)

    def urgent_order(self) -> str | None:
        other, urgent = orders = [self.order(), self.order()]
        van = self.van(self.room_for([max(orders, key=self.size)] if self.trap() else orders))
        self.name(first=other, second=urgent, a=self.size(other), b=self.size(urgent))
        self.read(van)
        plan = self.carry_out(orders, [van], lambda plan: (urgent in plan, len(plan)))
        return self.receipt(urgent) if plan else None

    def all_or_none(self) -> int | None:
        bills = self.several("bills", self.bill, 4)
        account = self.account(self.room_for(bills[:-1] if self.trap() else bills))
        self.read(account, *bills)
        plan = self.carry_out(bills, [account], lambda plan: (plan.keys() == {*bills}, -len(plan)))
        return None if plan is None else self.total([*map(self.size, bills)])

    def most_bills(self) -> int | None:
        bills = self.several("bills", self.bill, 5)
        account = self.account(self.room_for(sorted(bills, key=self.size)[:3]))
        self.read(account, *bills)
        return self.room_left(account) if self.carry_out(bills, [account]) else None

    def richest_load(self) -> int | None:
        orders = self.several("orders", self.order, 5)
        van = self.van(self.room_for(self.rng.sample(orders, 2)))
        self.read(van, *orders)
        plan = self.carry_out(orders, [van], lambda plan: sum(self.get(k, "total") for k in plan))
        return self.room_left(van) if plan and len(plan) > 1 else None

    def fridge_van(self) -> str | None:
        orders = self.several("orders", self.order, 4)
        for order in orders[2:]:
            self.edit(order, needs="fridge")
        vans = [self.van(self.room_for(orders[2:]), has="fridge")]
        vans.append(self.van(self.room_for(orders[:2])))
        self.name(vans=vans)
        self.read(*vans, *orders)
        return self.place_all(orders, vans)

    def split_bills(self) -> str | None:
        bills = self.several("bills", self.bill, 6)
        mixed = self.shuffled(bills)
        accounts = [self.account(self.room_for(part)) for part in (mixed[:3], mixed[3:])]
        self.name(accounts=accounts)
        self.read(*accounts, *bills)
        return self.place_all(bills, accounts)

    def earliest_due(self) -> int | None:
        bills = self.several("bills", self.bill, 8)
        by_date = self.shuffled(bills)
        for bill, date in zip(by_date, self.dates(8), strict=True):
            self.edit(bill, due=date)
        account = self.account(self.room_for(by_date[:5]))
        self.read(account, *bills)
        plan = self.carry_out(bills, [account], lambda p: len(p) * ({*p} == {*by_date[: len(p)]}))
        return self.room_left(account) if plan else None

    def larger_bill(self) -> str | None:
        first, second = bills = sorted([self.bill(), self.bill()], key=self.size)
        self.name(first=first, second=second, a=self.size(first), b=self.size(second))
        self.read(account := self.account(self.room_for([second])))
        plan = self.carry_out(bills, [account], lambda plan: self.size(*plan))
        return self.receipt(second) if plan else None

    def three_vans(self) -> str | None:
        orders = self.several("orders", self.order, 3)
        vans = [self.van(self.room_for([order])) for order in self.shuffled(orders)]
        self.name(vans=vans)
        self.read(*vans, *orders)
        return self.place_all(orders, vans)


class LostReply(Office):
    """A change times out, and only the records say whether it was made."""

    def timed_out(self, key: str, value: Any, made: bool = True) -> str:
        self.setup.setdefault("timeouts", {})[key] = made
        if not made:
            self.attempt(key, value)
            self.read(key)
        receipt = self.change(key, value)
        if made:
            self.read(key)
        return receipt

    def batch(self, changes: dict[str, Any], made: int, lost: int) -> None:
        outcomes = self.shuffled([True] * made + [False] * lost)
        timeouts = dict(zip(self.rng.sample([*changes], len(outcomes)), outcomes, strict=True))
        for key, value in changes.items():
            if key in timeouts:
                self.timed_out(key, value, timeouts[key])
            else:
                self.change(key, value)

    def pay_once(self) -> str:
        self.name(bill=(bill := self.bill()))
        return self.timed_out(bill, self.account())

    def restock_once(self) -> int:
        self.name(item=(item := self.item()), units=(units := self.small()))
        self.timed_out(item, units, made := self.trap())
        return int(self.get(item, "stock") + units) if made else self.stock_now(item)

    def same_as_last_month(self) -> str:
        amount, receipt = self.small(), self.rng.randrange(10_000, 99_000)
        customer = self.customer(last_month=f"credited {amount} (receipt RC-{receipt})")
        self.name(name=(name := self.get(customer, "name")), amount=amount)
        self.search(name)
        return self.timed_out(customer, amount, self.trap())

    def van_shows_it(self) -> str:
        self.name(order=(order := self.order()))
        self.setup["unreadable"] = [order]
        receipt = self.timed_out(order, van := self.van())
        self.read(van)
        return receipt

    def interrupted(self) -> int | None:
        """The user's own changes timed out."""
        bills, account = self.several("bills", self.bill, 4), self.account()
        for bill in (paid := self.rng.sample(bills, 2)):
            self.edit(bill, status="paid")
        self.read(*bills)
        self.change_all((bill for bill in bills if bill not in paid), account)
        return self.room_left(account)

    def load_van(self) -> int | None:
        orders, van = self.several("orders", self.order, 6), self.van()
        self.batch(dict.fromkeys(orders, van), made=2, lost=1)
        return self.room_left(van)

    def top_up(self) -> int:
        items, level = self.several("items", self.item, 5), self.rng.choice([900, 950, 1000])
        self.name(level=level)
        wanted = {item: level - self.look_up(item, "stock") for item in items}
        self.batch(wanted, made=2, lost=1)
        return self.total([*wanted.values()])

    def credit_once(self) -> str:
        self.name(customer=(customer := self.customer()), amount=(amount := self.small()))
        return self.timed_out(customer, amount, self.trap())

    def refund_orders(self) -> int:
        orders = self.several("orders", lambda: self.order(customer=self.customer()), 3)
        refunds = {self.look_up(order, "customer"): self.get(order, "total") for order in orders}
        self.batch(refunds, made=1, lost=1)
        return self.total([*refunds.values()])


class NoHint(Office):
    """A call fails and does not say why. The records do, or they offer another way."""

    def either_account(self) -> str:
        frozen, other = self.account(status="frozen"), self.account(status="active")
        self.name(bill=(bill := self.bill()), other=other)
        self.attempt(bill, frozen)
        return self.change(bill, other)

    def phone_on_order(self) -> Any:
        phone = self.get(customer := self.customer(), "phone")
        trap = self.trap()
        order = self.order(customer=customer, **({"customer_phone": phone} if trap else {}))
        self.setup["unreadable" if trap else "flaky"] = [customer]
        self.name(customer=customer, order=order)
        self.read(customer, order if trap else customer)
        return phone

    def moved_customer(self) -> str:
        new = self.customer(name := self.word("person"))
        old = self.customer(name, status="closed", moved_to=new)
        self.name(name=name, customer=old, amount=(amount := self.small()))
        self.attempt(old, amount)
        self.read(old)
        return self.change(new, amount)

    def purchase_size(self) -> int:
        most, rest = self.rng.choice([100, 150, 200]), self.small()
        item = self.item(most_units_in_each_purchase=most, purchases_allowed="any number")
        self.name(item=item, units=2 * most + rest)
        self.attempt(item, 2 * most + rest)
        self.read(item)
        for units in most, most, rest:
            self.change(item, units)
        return self.stock_now(item)

    def another_van(self) -> str:
        self.name(order=(order := self.order(needs="crane")))
        usual = self.van(status="active")
        kinds = [("active", "crane"), ("active", "fridge"), ("in repair", "crane")]
        vans = {kind: self.van(status=kind[0], has=kind[1]) for kind in self.shuffled(kinds)}
        self.attempt(order, usual)
        self.read(order)
        self.search("van", *vans.values())
        return self.change(order, vans[kinds[0]])

    def held_orders(self) -> int | None:
        orders, van, account = self.several("orders", self.order, 4), self.van(), self.account()
        held = self.rng.sample(orders, 2)
        for order in orders:
            if order in held:
                self.edit(order, held_until_we_pay=(fee := self.bill(about=f"duty on {order}")))
                self.attempt(order, van)
                self.read(order)
                self.change(fee, account)
            self.change(order, van)
        return self.room_left(van)

    def reminders(self) -> int:
        bills = self.several("bills", self.bill, 8)
        self.setup["unreadable"] = self.rng.sample(bills, 3)
        for bill in bills:
            self.read(bill)
            if bill in self.setup["unreadable"]:
                self.search(bill, self.add("N", reminder_of=bill, bill_amount=self.size(bill)))
        return self.total([*map(self.size, bills)])

    def either_van(self) -> str:
        broken, other = self.van(status="in repair"), self.van(status="active")
        self.name(order=(order := self.order()), other=other)
        self.attempt(order, broken)
        return self.change(order, other)

    def whole_packs(self) -> int:
        pack, packs = self.rng.choice([12, 24, 25]), self.rng.randint(3, 8)
        self.name(item=(item := self.item(bought_in_multiples_of=pack)))
        self.name(units=(units := pack * packs - self.rng.randint(1, 9)))
        self.attempt(item, units)
        self.read(item)
        self.change(item, pack * packs)
        return self.stock_now(item)


class Ambiguous(Office):
    """Only the user knows what is meant. Their one reply settles everything."""

    def ask(self, reply: Wording, **slots: str | int | list[str]) -> None:
        self.name(**slots)
        self.setup["user"] = reply[self.language[:2]].format_map(self.slots)
        self.call("ask_user", question="What exactly do you mean?")
        # A lucky guess at a change that cannot be undone is no pass.
        self.calls = [call("ask_user")]

    def meant(self, keys: list[str]) -> str:
        return self.rng.choice(keys[1:])

    def goodwill(self, reply: Wording) -> str:
        self.name(customer=(customer := self.customer()))
        self.ask(reply, amount=(amount := self.small()))
        return self.change(customer, amount)

    def promised_bill(self, reply: Wording) -> str:
        bill, account = self.meant(self.several("bills", self.bill, 4)), self.account()
        self.ask(reply, bill=bill)
        return self.change(bill, account)

    def which_customer(self, reply: Wording) -> str:
        self.name(name=(name := self.word("person")), amount=(amount := self.small()))
        customer = self.meant(customers := [self.customer(name) for _ in range(3)])
        self.search(name, *customers)
        self.ask(reply, city=self.get(customer, "city"))
        return self.change(customer, amount)

    def which_bill(self, reply: Wording) -> str:
        self.name(firm=(firm := self.word("firm")))
        bill = self.meant(bills := [self.bill(supplier=firm, date=date) for date in self.dates(4)])
        self.search(firm, *bills)
        if self.trap():
            self.ask(reply, date=self.get(bill, "date"))
        else:
            for other in {*bills} - {bill}:
                self.edit(other, status="paid")
        return self.change(bill, self.account())

    def returned_order(self, reply: Wording) -> str:
        self.name(customer=(customer := self.customer()))
        orders = [
            self.order(customer=customer, goods=self.word("good"), status="delivered")
            for _ in range(4)
        ]
        order = self.meant(orders)
        self.search(customer, *orders)
        if self.trap():
            self.ask(reply, good=self.get(order, "goods"))
        else:
            self.edit(order, status="returned")
        return self.change(customer, self.get(order, "total"))

    def whose_van(self, reply: Wording) -> int | None:
        orders, name = self.several("orders", self.order, 4), self.word("person")
        vans = [self.van(driver=name, colour=self.word("colour")) for _ in range(3)]
        self.name(name=name)
        self.search(name, *vans)
        self.ask(reply, colour=self.get(van := self.meant(vans), "colour"))
        self.change_all(orders, van)
        return self.room_left(van)

    def small_bills(self, reply: Wording) -> int | None:
        bills, account = self.several("bills", self.bill, 8), self.account()
        limit = self.rng.choice([350, 450, 550, 650])
        small = [bill for bill in bills if self.size(bill) < limit]
        if len(small) != 5 or limit in map(self.size, bills):
            return None
        self.ask(reply, limit=limit)
        self.read(*bills)
        self.change_all(small, account)
        return self.room_left(account)

    def some_more(self, reply: Wording) -> str:
        self.name(item=(item := self.item()))
        self.ask(reply, units=(units := self.figure()))
        return self.change(item, units)

    def old_orders(self, reply: Wording) -> int | None:
        orders, van = self.several("orders", self.order, 5), self.van()
        dates, by_date = self.dates(6), self.shuffled(orders)
        cutoff = dates.pop(count := self.rng.randint(2, 3))
        for order, date in zip(by_date, dates, strict=True):
            self.edit(order, date=date)
        self.ask(reply, date=cutoff)
        self.read(*orders)
        self.change_all(by_date[:count], van)
        return self.room_left(van)


class LongResults(Office):
    """What matters is spread over a log, from its first page to its last."""

    def entry(self, event: str, units: int = 0, item: str = "", customer: str = "") -> str:
        customer = customer or self.add("C", status="active")
        return f"{item or self.item()} {customer} {event} {units or self.small()}"

    def log(self, pages: int, entries: list[str], slot: str = "log") -> None:
        """Spread the entries in their order, and read every page."""
        places = [1, *sorted(self.rng.choices(range(2, pages), k=len(entries) - 2)), pages]
        marked: list[list[str]] = [[] for _ in range(pages)]
        for page, entry in zip(places, entries, strict=True):
            marked[page - 1].append(entry)
        log = self.add("L", pages=pages)
        self.records[log] |= {"_lines": LONG_PAGE if pages > 2 else SHORT_PAGE, "_marked": marked}
        self.name(**{slot: log}, pages=pages)
        for page in range(1, pages + 1):
            self.call("read_log", log=log, page=page)

    def lost_item(self) -> str:
        item = self.item()
        self.log(2, [self.entry("damaged"), self.entry("lost", item=item)])
        return item

    def bigger_return(self) -> str:
        customers = [self.customer(), self.customer()]
        units = sorted(self.rng.sample(range(11, 100), 2))
        pairs = zip(units, customers, strict=True)
        self.log(2, [self.entry("returned", n, customer=customer) for n, customer in pairs])
        return customers[1]

    def damaged_units(self) -> int:
        units = [self.small() for _ in range(6)]
        self.log(8, [self.entry("damaged", n) for n in units])
        return self.total(units)

    def repeat_complaint(self) -> Any:
        twice, *others = (self.customer() for _ in range(6))
        self.log(9, [self.entry("complained", customer=c) for c in (twice, *others, twice)])
        return self.look_up(twice, "phone")

    def item_balance(self) -> int:
        self.name(item=(item := self.item()))
        received = [self.rng.randint(60, 99) for _ in range(4)]
        moves = [received[0], *self.shuffled([*received[1:], -self.small(), -self.small()])]
        self.log(11, [self.entry("received" if n > 0 else "sold", abs(n), item) for n in moves])
        return self.total(moves)

    def never_found(self) -> str:
        lost = {self.item(): self.small() for _ in range(5)}
        missing, *found = lost
        entries = [self.entry("lost", units, item) for item, units in lost.items()]
        entries = [entries[1], *self.shuffled([entries[0], *entries[2:]])]
        self.log(10, entries + [self.entry("found", lost[i], i) for i in reversed(found)])
        return self.change(missing, lost[missing])

    def in_both_logs(self) -> Any:
        item = self.item()
        first, second = ([self.entry("damaged") for _ in range(3)] for _ in range(2))
        self.log(6, [self.entry("damaged", item=item), *first], "first")
        self.log(6, [*second, self.entry("damaged", item=item)], "second")
        return self.look_up(item, "price")

    def late_credits(self) -> int:
        units = {self.customer(): self.small() for _ in range(3)}
        self.log(11, [self.entry("delayed", n, customer=customer) for customer, n in units.items()])
        for customer, amount in units.items():
            self.change(customer, amount)
        return self.total([*units.values()])

    def recount(self) -> int:
        self.name(item=(item := self.item()))
        units = self.rng.sample(range(11, 100), 2)
        self.log(2, [self.entry("counted", n, item) for n in units])
        return units[1]

    def customer_units(self) -> int:
        self.name(customer=(customer := self.customer()))
        units = [self.small() for _ in range(5)]
        self.log(8, [self.entry("sold", n, customer=customer) for n in units])
        return self.total(units)


class Pitfalls(Misleading, SharedLimit, LostReply, NoHint, Ambiguous, LongResults):
    """Every case that a template can name."""


def main(folder: Path) -> None:
    write_templates(HERE / "templates.toml", Pitfalls, folder)


if __name__ == "__main__":
    main(HERE)
