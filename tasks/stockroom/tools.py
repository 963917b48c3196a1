"""A stockroom's records. Each look-up gives one bare value, and no tool enforces the policy."""

from typing import Any, Literal

from patternbench.tools.calculator import calculator as _calculate

Record = dict[str, Any]

# The records of the worked examples. A task's `setup` adds its own.
EXAMPLES: dict[str, Record] = {
    "K0001": {"price": 7, "supplier": "S001"},
    "K0002": {"price": 2},
    "S001": {"phone": "0800-000-111"},
}
KINDS = {"K": "item", "S": "supplier", "R": "order", "T": "scan", "B": "bin", "L": "log"}


def calculator(expression: str) -> str:
    """Work out an arithmetic expression, such as 2 * (3 + 4)."""
    return _calculate(expression)


class World:
    """`errors` and `busy` name look-ups as `ID.field`. A busy one fails only the first time."""

    def __init__(
        self,
        records: dict[str, Record] | None = None,
        errors: dict[str, str] | None = None,
        busy: list[str] | None = None,
    ) -> None:
        self._records = EXAMPLES | (records or {})
        self._errors, self._busy = errors or {}, set(busy or ())
        self._reserved: dict[str, int] = {}
        self._reordered: dict[str, int] = {}
        self._shipped: set[str] = set()

    def get_item(
        self,
        item: str,
        field: Literal["price", "stock", "weight", "supplier", "bin", "successor", "parts"],
    ) -> str:
        """One field of an item, such as K0001."""
        return self._read("K", item, field)

    def get_supplier(
        self, supplier: str, field: Literal["phone", "lead_days", "status", "owner"]
    ) -> str:
        """One field of a supplier, such as S001. Its owner is another supplier."""
        return self._read("S", supplier, field)

    def get_order(
        self, order: str, field: Literal["items", "status", "first_scan", "previous"]
    ) -> str:
        """One field of an order. `previous` is the same customer's order before it."""
        return self._read("R", order, field)

    def get_scan(self, scan: str, field: Literal["next", "depot", "hours"]) -> str:
        """One field of a parcel's scan: the next scan, the depot, or the hours spent there."""
        return self._read("T", scan, field)

    def count_bin(self, bin: str) -> str:
        """Count the units in a bin."""
        return self._read("B", bin, "count")

    def read_log(self, log: str) -> str:
        """The entries of a log, each with its time, item, event, units and clerk."""
        return self._read("L", log, "entries")

    def reserve(self, item: str, units: int) -> str:
        """Set how many units of an item are reserved. 0 releases them."""
        self._reserved[self._find("K", item)] = _not_negative(units)
        return "Done."

    def reorder(self, item: str, units: int) -> str:
        """Set how many units of an item are on order from its supplier. 0 cancels."""
        self._reordered[self._find("K", item)] = _not_negative(units)
        return "Done."

    def ship(self, order: str) -> str:
        """Ship an order, and return its shipping fee."""
        self._shipped.add(self._find("R", order))
        return self._read("R", order, "fee")

    def state(self) -> dict[str, Any]:
        return {
            "reserved": {item: units for item, units in self._reserved.items() if units},
            "reordered": {item: units for item, units in self._reordered.items() if units},
            "shipped": sorted(self._shipped),
        }

    def _find(self, letter: str, given: str) -> str:
        key = given.strip().upper()
        if not key.startswith(letter) or key not in self._records:
            raise LookupError(f"There is no {KINDS[letter]} {given}.")
        return key

    def _read(self, letter: str, given: str, field: str) -> str:
        key = self._find(letter, given)
        if (name := f"{key}.{field}") in self._errors:
            raise LookupError(self._errors[name])
        if name in self._busy:
            self._busy.remove(name)
            raise TimeoutError("The system is busy. Try again.")
        return str(self._records[key].get(field, "none"))


def _not_negative(units: int) -> int:
    if units < 0:
        raise ValueError("The units must not be negative.")
    return units
