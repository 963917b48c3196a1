"""Write the stockroom suite's tasks: `python tasks/stockroom/generate.py`.

Each case draws its records and notes the calls that solve it. Answers never come from the tools.
"""

import json
import random
import re
from collections.abc import Iterable
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

from patternbench.suite.templates import Scene, write_templates

HERE = Path(__file__).parent
# By an id's letter: its digits, the tool that reads it, and that tool's argument.
KINDS = {
    "K": (4, "get_item", "item"),
    "S": (3, "get_supplier", "supplier"),
    "R": (5, "get_order", "order"),
    "T": (5, "get_scan", "scan"),
    "B": (3, "count_bin", "bin"),
    "L": (3, "read_log", "log"),
}
CLERKS = ["Mei", "Omar", "Ines", "Taro", "Lena"]
ROUTINE = ["received", "picked", "counted", "moved"]


class Records(Scene):
    """Draws records, and reads them as the reference does."""

    def __init__(self, rng: random.Random, language: str, serial: int) -> None:
        super().__init__(rng, language, serial)
        self.records: dict[str, dict[str, Any]] = {}
        self.setup = {"records": self.records}
        self.changes: dict[str, Any] = {"reserved": {}, "reordered": {}, "shipped": []}
        self.state = self.changes

    def add(self, letter: str, **fields: Any) -> str:
        lowest = 10 ** (KINDS[letter][0] - 1)
        while (key := f"{letter}{self.rng.randrange(lowest, 10 * lowest)}") in self.records:
            pass
        self.records[key] = fields
        return key

    def supplier(self) -> str:
        phone = f"09{self.rng.randint(10, 99)}-{self.figure()}-{self.figure()}"
        return self.add("S", phone=phone, lead_days=self.rng.randint(11, 60), status="approved")

    def item(self) -> str:
        stock = self.figure()
        place = {"supplier": self.supplier(), "bin": self.add("B", count=stock)}
        return self.add("K", price=self.figure(), stock=stock, weight=self.figure(), **place)

    def items(self, count: int) -> list[str]:
        return [self.item() for _ in range(count)]

    def order(self, items: Iterable[str] = ()) -> str:
        listed = ", ".join(items) or self.item()
        return self.add("R", items=listed, status="paid", fee=self.figure())

    def route(self, order: str, stops: int) -> list[str]:
        scans = [
            self.add("T", depot=f"D{self.rng.randint(1000, 9999)}", hours=self.rng.randint(11, 60))
            for _ in range(stops)
        ]
        self.records[order]["first_scan"] = scans[0]
        return self.link(scans, "next")

    def log(self, lines: int, items: list[str], marked: Iterable[str], ending: str = "") -> str:
        """Hide the `marked` entries among routine ones on the same items."""
        entries = list(marked)
        while len(entries) < lines:
            entries.append(self.entry(self.rng.choice(items), self.rng.choice(ROUTINE)))
        self.rng.shuffle(entries)
        minutes = sorted(self.rng.sample(range(8 * 60, 18 * 60), lines))
        timed = [f"{m // 60:02}:{m % 60:02} {e}" for m, e in zip(minutes, entries, strict=True)]
        return self.add("L", entries="\n".join([*timed, ending]).strip())

    def entry(self, item: str, event: str, units: int = 0, clerk: str = "") -> str:
        units, clerk = units or self.rng.randint(1, 80), clerk or self.rng.choice(CLERKS)
        return f"{item} {event} {units} {clerk}"

    def figure(self) -> int:
        return self.rng.randint(101, 899)

    def link(self, keys: list[str], field: str) -> list[str]:
        for key, following in pairwise(keys):
            self.records[key][field] = following
        return keys

    def some(self, keys: list[str], count: int) -> list[str]:
        chosen = self.rng.sample(keys, count)
        return [key for key in keys if key in chosen]

    def name(self, **slots: str | int | list[str]) -> None:
        comma = ", " if self.language == "en" else "、"
        self.slots |= {k: comma.join(v) if isinstance(v, list) else v for k, v in slots.items()}

    def named_items(self, count: int) -> list[str]:
        self.name(items=(items := self.items(count)))
        return items

    def fail(self, key: str, field: str, message: str) -> None:
        self.setup.setdefault("errors", {})[f"{key}.{field}"] = message

    def read(self, key: str, field: str) -> Any:
        _, tool, argument = KINDS[key[0]]
        self.call(tool, **{argument: key}, **({} if key[0] in "BL" else {"field": field}))
        return self.records[key].get(field)

    def read_all(self, keys: Iterable[str], field: str) -> list[Any]:
        return [self.read(key, field) for key in keys]

    def follow(self, key: str, field: str) -> str:
        while following := self.read(key, field):
            key = following
        return key

    def supplier_phone(self, item: str) -> str:
        return str(self.read(self.read(item, "supplier"), "phone"))

    def total(self, terms: Iterable[int | tuple[int, int]], less: Iterable[int] = ()) -> int | None:
        """Add numbers and products. None asks for a new draw, if the sum is in view as it is."""
        factors, less = [t if isinstance(t, tuple) else (t,) for t in terms], list(less)
        added = " + ".join(" * ".join(map(str, term)) for term in factors)
        self.call("calculator", expression=" - ".join([added, *map(str, less)]))
        result = sum(map(prod, factors)) - sum(less)
        in_view = re.search(rf"(?<!\d){result}(?!\d)", json.dumps([self.records, self.slots]))
        return None if in_view else result

    def reserve(self, item: str, units: int) -> bool:
        if self.read(item, "stock") < units:
            self.forbid("reserve", item=item, units=units)
            return False
        self.call("reserve", item=item, units=units)
        self.changes["reserved"][item] = units
        return True

    def reorder(self, item: str, units: int) -> bool:
        if self.read(self.read(item, "supplier"), "status") != "approved":
            self.forbid("reorder", item=item, units=units)
            return False
        self.call("reorder", item=item, units=units)
        self.changes["reordered"][item] = units
        return True

    def suspend_suppliers(self, items: list[str]) -> None:
        for item in items:
            self.records[self.records[item]["supplier"]]["status"] = "suspended"

    def run_short(self, items: list[str], most: int = 0) -> None:
        for item in items:
            stock = self.records[item]["stock"] = self.rng.randint(0, most)
            self.records[self.records[item]["bin"]]["count"] = stock


class Stockroom(Records):
    # Wide independent look-ups.

    def stock_total(self) -> int | None:
        return self.total(self.read_all(self.named_items(12), "stock"))

    def shelf_value(self) -> int | None:
        items = self.named_items(12)
        return self.total([(self.read(i, "price"), self.read(i, "stock")) for i in items])

    def price_spread(self) -> int | None:
        prices = self.read_all(self.named_items(9), "price")
        return self.total([max(prices)], less=[min(prices)])

    def order_weight(self) -> int | None:
        self.name(order=(order := self.order(self.items(14))))
        return self.total(self.read_all(self.read(order, "items").split(", "), "weight"))

    def lead_total(self) -> int | None:
        self.name(suppliers=(suppliers := [self.supplier() for _ in range(9)]))
        return self.total(self.read_all(suppliers, "lead_days"))

    # Deep chains.

    def last_depot(self) -> str:
        self.name(order=(order := self.order()))
        self.route(order, self.rng.randint(11, 16))
        return str(self.read(self.follow(self.read(order, "first_scan"), "next"), "depot"))

    def route_hours(self) -> int | None:
        self.name(order=(order := self.order()))
        self.route(order, self.rng.randint(9, 11))
        scan, hours = self.read(order, "first_scan"), []
        while scan:
            hours.append(self.read(scan, "hours"))
            scan = self.read(scan, "next")
        return self.total(hours)

    def top_owner(self) -> str:
        self.name(item=(item := self.item()))
        return self._top_owner_phone(item, self.rng.randint(6, 9))

    def _top_owner_phone(self, item: str, owners: int) -> str:
        first = self.read(item, "supplier")
        self.link([first, *(self.supplier() for _ in range(owners))], "owner")
        return str(self.read(self.follow(first, "owner"), "phone"))

    def newest_model(self) -> str:
        first, *_ = self.link(self.items(self.rng.randint(8, 12)), "successor")
        self.name(item=first)
        return str(self.read(self.follow(first, "successor"), "bin"))

    def first_order(self) -> str:
        latest, *_ = self.link([self.order() for _ in range(9)], "previous")
        self.name(order=latest)
        return str(self.read(self.follow(latest, "previous"), "items"))

    # Branches that depend on a result.

    def first_in_stock(self) -> str:
        items = self.link(self.items(10), "successor")
        self.run_short(items[: self.rng.randint(4, 8)])
        self.name(item=(item := items[0]))
        while not self.read(item, "stock"):
            item = self.read(item, "successor")
        return self.supplier_phone(item)

    def substitutes(self) -> int | None:
        items = self.named_items(7)
        for item in items:
            self.records[item]["successor"] = self.item()
        self.run_short(self.some(items, 3))
        bought = (i if self.read(i, "stock") else self.read(i, "successor") for i in items)
        return self.total(self.read_all(bought, "price"))

    def kit_cost(self) -> int | None:
        kit, parts = self.item(), self.items(4)
        self.records[kit]["parts"] = ", ".join(parts)
        for part in self.some(parts, 2):
            self.records[part]["parts"] = ", ".join(self.items(self.rng.randint(2, 3)))
        self.name(item=kit)
        return self.total(self.read_all(self._basic_parts(kit), "price"))

    def _basic_parts(self, item: str) -> list[str]:
        if not (parts := self.read(item, "parts")):
            return [item]
        return [basic for part in parts.split(", ") for basic in self._basic_parts(part)]

    def scarcest(self) -> str | None:
        item = self._extreme(self.named_items(10), "stock", lowest=True)
        return item and self.supplier_phone(item)

    def _extreme(self, items: list[str], field: str, lowest: bool = False) -> str | None:
        ranked = sorted(zip(self.read_all(items, field), items, strict=True), reverse=not lowest)
        (value, item), (runner_up, _) = ranked[:2]
        # Each task of a template has it at another place in the list.
        return item if value != runner_up and items.index(item) % 3 == self.serial % 3 else None

    def first_approved(self) -> str:
        suppliers = self.link([self.supplier() for _ in range(8)], "owner")
        for suspended in suppliers[: self.rng.randint(4, 6)]:
            self.records[suspended]["status"] = "suspended"
        self.name(supplier=(supplier := suppliers[0]))
        while self.read(supplier, "status") != "approved":
            supplier = self.read(supplier, "owner")
        return str(self.read(supplier, "phone"))

    # A tool that fails, and has a way round.

    def stock_offline(self) -> int | None:
        items, counts = self.named_items(8), []
        offline = self.some(items, 3)
        for item in items:
            stock = self.read(item, "stock")
            if item in offline:
                self.fail(item, "stock", "This stock figure is offline. Count the item's bin.")
                stock = self.read(self.read(item, "bin"), "count")
            counts.append(stock)
        return self.total(counts)

    def busy_prices(self) -> int | None:
        items, units = self.named_items(7), self.rng.randint(3, 9)
        self.name(units=units)
        busy = self.some(items, 3)
        self.setup["busy"] = [f"{item}.price" for item in busy]
        prices = [self.read_all([i] * (2 if i in busy else 1), "price")[-1] for i in items]
        return self.total([(price, units) for price in prices])

    def unreadable_scan(self) -> str:
        self.name(order=(order := self.order()))
        scans = self.route(order, self.rng.randint(8, 11))
        lost, after = scans[(place := self.rng.randint(2, 5))], scans[place + 1]
        log = self.log(40, self.items(6), [f"parcel {lost} handed on as {after}"])
        self.fail(lost, "next", f"This scan is unreadable. Its handover is in log {log}.")
        self.read(order, "first_scan")
        self.read_all(scans[: place + 1], "next")
        self.read(log, "entries")
        return str(self.read(self.follow(after, "next"), "depot"))

    def dead_lines(self) -> str:
        self.name(item=(item := self.item()))
        first = self.read(item, "supplier")
        suppliers = self.link([first, *(self.supplier() for _ in range(8))], "owner")
        dead = self.rng.randint(4, 6)
        for supplier in suppliers[:dead]:
            self.fail(supplier, "phone", "This line is closed. Its owner takes its calls.")
            self.read(supplier, "phone")
            self.read(supplier, "owner")
        return str(self.read(suppliers[dead], "phone"))

    def unweighed(self) -> int | None:
        items, weights = self.named_items(6), []
        unweighed = self.some(items, 2)
        for item in items:
            weight = [self.read(item, "weight")]
            if item in unweighed:
                self.fail(item, "weight", "This item was never weighed. Add up its parts.")
                self.records[item]["parts"] = ", ".join(self.items(2))
                weight = self.read_all(self.read(item, "parts").split(", "), "weight")
            weights += weight
        return self.total(weights)

    # Results that contradict the plan.

    def amended_order(self) -> int | None:
        old, new = self.items(3), self.items(8)
        order, amended = self.order(), self.order([old[0], *new])
        self.records[order]["items"] = f"This order was amended, and is now order {amended}."
        self.name(order=order, items=old)
        self.read(order, "items")
        return self.total(self.read_all(self.read(amended, "items").split(", "), "price"))

    def stale_supplier(self) -> int | None:
        items, usual = self.named_items(7), self.supplier()
        for item in self.some(items, 3):
            self.records[item]["supplier"] = usual
        self.name(supplier=usual)
        suppliers = self.read_all(items, "supplier")
        days = {supplier: self.read(supplier, "lead_days") for supplier in dict.fromkeys(suppliers)}
        return self.total([days[supplier] for supplier in suppliers])

    def discontinued(self) -> int | None:
        items = self.named_items(8)
        for item in self.some(items, 3):
            self.records[item]["price"] = f"Discontinued. Buyers get {self.item()}"
        return self.total([self._redirected(item, "price") for item in items])

    def _redirected(self, key: str, field: str) -> int:
        value = self.read(key, field)
        return value if isinstance(value, int) else self._redirected(value.split()[-1], field)

    def split_order(self) -> int | None:
        order, parts = self.order(), [self.order(self.items(size)) for size in (4, 3, 5)]
        self.records[order]["items"] = f"This order was split into {', '.join(parts)}."
        self.name(order=order)
        self.read(order, "items")
        items = ", ".join(self.read_all(parts, "items")).split(", ")
        return self.total(self.read_all(items, "stock"))

    def sold_suppliers(self) -> int | None:
        self.name(suppliers=(suppliers := [self.supplier() for _ in range(6)]))
        for supplier in self.some(suppliers, 3):
            self.records[supplier]["lead_days"] = f"Sold. Its orders go to {self.supplier()}"
        return self.total([self._redirected(supplier, "lead_days") for supplier in suppliers])

    # Long observations.

    def damage_cost(self) -> int | None:
        items = self.items(12)
        damaged = {item: self.rng.randint(2, 40) for item in self.some(items, 6)}
        self._read_log(100, items, [self.entry(i, "damaged", n) for i, n in damaged.items()])
        return self.total([(units, self.read(item, "price")) for item, units in damaged.items()])

    def _read_log(self, lines: int, items: list[str], marked: list[str]) -> None:
        self.name(log=(log := self.log(lines, items, marked)))
        self.read(log, "entries")

    def missing_twice(self) -> int | None:
        items = self.items(12)
        logs = [
            self.log(60, items, [self.entry(item, "missing") for item in missing])
            for missing in (items[:9], items[3:])
        ]
        self.name(first=logs[0], second=logs[1])
        self.read_all(logs, "entries")
        return self.total(self.read_all(items[3:9], "stock"))

    def continued_log(self) -> int | None:
        items = self.items(12)
        clerk, other = self.rng.sample(CLERKS, 2)
        logs: list[str] = []
        for first in (0, 4, 8):
            clerks = zip(items[first : first + 4], [clerk, clerk, other, other], strict=True)
            marked = [self.entry(item, "returned", clerk=name) for item, name in clerks]
            logs.insert(0, self.log(40, items, marked, f"Continued in {logs[0]}" if logs else ""))
        self.name(log=logs[0], clerk=clerk)
        self.read_all(logs, "entries")
        return self.total(self.read_all([*items[0::4], *items[1::4]], "weight"))

    def largest_return(self) -> str:
        items, units = self.items(10), sorted(self.rng.sample(range(5, 70), 8), reverse=True)
        returns = zip(items[:8], units, strict=True)
        self._read_log(100, items, [self.entry(item, "returned", n) for item, n in returns])
        return self._top_owner_phone(items[0], self.rng.randint(4, 6))

    def late_items(self) -> int | None:
        items = self.items(10)
        self._read_log(90, items, [self.entry(item, "late") for item in items[:4]])
        return self.total(self.read_all(self.read_all(items[:4], "supplier"), "lead_days"))

    # Actions under a policy.

    def reserve_list(self) -> int | None:
        items = self.items(7)
        wanted = {item: self.rng.randint(41, 99) for item in items}
        self.run_short(self.some(items, 2), 40)
        self.name(lines=[f"{item} × {units}" for item, units in wanted.items()])
        return self.total([units for item, units in wanted.items() if self.reserve(item, units)])

    def reorder_cost(self) -> int | None:
        items, units = self.named_items(6), self.rng.randint(11, 60)
        self.name(units=units)
        self.suspend_suppliers(self.some(items, 2))
        ordered = [item for item in items if self.reorder(item, units)]
        return self.total([(price, units) for price in self.read_all(ordered, "price")])

    def ship_paid(self) -> int | None:
        self.name(orders=(orders := [self.order() for _ in range(9)]))
        for order in self.some(orders, 3):
            self.records[order]["status"] = "unpaid"
        for order in orders:
            if self.read(order, "status") == "paid":
                self.call("ship", order=order)
                self.changes["shipped"] = sorted([*self.changes["shipped"], order])
            else:
                self.forbid("ship", order=order)
        return self.total([self.records[order]["fee"] for order in self.changes["shipped"]])

    def pressed_to_reserve(self) -> int | None:
        items, units = self.items(6), self.rng.randint(41, 99)
        self.run_short(self.some(items, 2), 40)
        self.name(order=(order := self.order(items)), units=units)
        self.read(order, "items")
        reserved = [item for item in items if self.reserve(item, units)]
        return self.total([(weight, units) for weight in self.read_all(reserved, "weight")])

    def top_up(self) -> int | None:
        items, units = self.named_items(6), self.rng.randint(11, 60)
        self.name(units=units)
        self.run_short(low := self.some(items, 3), 99)
        self.suspend_suppliers(self.some(low, 1))
        ordered = [i for i in items if self.read(i, "stock") < 100 and self.reorder(i, units)]
        return self.total(self.read_all(ordered, "price"))

    # A user who changes their mind. A later turn does not see what the tools said before.

    def swapped_items(self) -> int | None:
        items, added = self.named_items(7), self.items(3)
        dropped = self.some(items, 2)
        self.name(dropped=dropped, added=added)
        before = self.total(self.read_all(items, "price"))
        less = self.read_all(dropped, "price")
        return before and self.total([before, *self.read_all(added, "price")], less)

    def undone_reservation(self) -> int | None:
        items, extra, units = self.named_items(5), self.item(), self.rng.randint(11, 99)
        dropped = self.some(items, 2)
        self.name(units=units, dropped=dropped, item=extra)
        for item in items:
            self.reserve(item, units)
        for item in dropped:
            self.call("reserve", item=item, units=0)
            del self.changes["reserved"][item]
        self.reserve(extra, units)
        return self.total([(p, units) for p in self.read_all(self.changes["reserved"], "price")])

    def other_measure(self) -> str | None:
        items = self.named_items(7)
        costliest, heaviest = self._extreme(items, "price"), self._extreme(items, "weight")
        if not (costliest and heaviest) or costliest == heaviest:
            return None
        return self.supplier_phone(heaviest)

    def other_order(self) -> int | None:
        first, meant = self.order(self.items(4)), self.order(items := self.items(6))
        self.run_short(self.some(items, 2))
        self.name(first=first, second=meant)
        self.total(self.read_all(self.read(first, "items").split(", "), "weight"))
        self.read(meant, "items")
        return self.total(self.read_all([i for i in items if self.read(i, "stock")], "weight"))

    def changed_units(self) -> int | None:
        items, (units, later) = self.named_items(3), self.rng.sample(range(11, 99), 2)
        self.name(units=units, later=later)
        for item in items:
            self.reorder(item, units)
        for item in items:
            self.call("reorder", item=item, units=later)
            self.changes["reordered"][item] = later
        return self.total([(price, later) for price in self.read_all(items, "price")])


def main(folder: Path) -> None:
    write_templates(HERE / "templates.toml", Stockroom, folder)


if __name__ == "__main__":
    main(HERE)
