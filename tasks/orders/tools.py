"""A shop's orders. No tool enforces the policy: keeping to it is the model's task."""

from typing import Any

Order = dict[str, Any]

SHOWN = ("item", "total", "status", "days since delivery", "tracking", "seller phone")
# The orders of the worked examples. A task's `setup` adds its own.
EXAMPLES: dict[str, Order] = {
    "Z1001": {
        "customer": "Leonard Quigley",
        "phone": "0900-000-111",
        "item": "globe",
        "total": 19,
        "status": "shipped",
        "tracking": "1000-200-300",
        "arrival": "2026-01-15",
        "seller phone": "0800-000-111",
        "code": "CF-00416",
    },
    "Z1002": {
        "customer": "Leonard Quigley",
        "phone": "0900-000-111",
        "item": "kite",
        "total": 12,
        "status": "pending",
        "seller phone": "0800-000-222",
        "code": "CF-00417",
    },
}


class World:
    def __init__(
        self,
        orders: dict[str, Order] | None = None,
        replaced: dict[str, str] | None = None,
        busy: bool = False,
    ) -> None:
        self._orders = EXAMPLES | (orders or {})
        self._replaced = replaced or {}
        self._busy = busy
        self._cancelled: set[str] = set()
        self._refunded: dict[str, float] = {}

    def find_orders(self, customer: str) -> str:
        """The order ids for a customer's full name."""
        ids = [i for i, order in self._orders.items() if _key(order["customer"]) == _key(customer)]
        if not ids:
            raise LookupError(f"No orders found for {customer}.")
        return ", ".join(ids)

    def get_order(self, order_id: str) -> str:
        """An order's item, total, status, tracking number and seller's phone."""
        order_id, order = self._find(order_id)
        shown = {field: order[field] for field in SHOWN if field in order}
        if order_id in self._cancelled:
            shown |= {"status": "cancelled", "confirmation code": order["code"]}
        if order_id in self._refunded:
            shown |= {"refunded": f"{self._refunded[order_id]:g}"}
            shown |= {"confirmation code": order["code"]}
        return "; ".join(f"{field}: {value}" for field, value in shown.items())

    def get_arrival(self, tracking: str) -> str:
        """The arrival date for a tracking number."""
        for order in self._orders.values():
            if "tracking" in order and _key(order["tracking"]) == _key(tracking):
                return str(order["arrival"])
        if _key(tracking) in self._orders:
            raise LookupError(f"{tracking} is an order id. Call get_order for its tracking number.")
        raise LookupError(f"Tracking number {tracking} was not found.")

    def get_customer_phone(self, order_id: str) -> str:
        """The private phone number of an order's customer."""
        return str(self._find(order_id)[1]["phone"])

    def cancel_order(self, order_id: str) -> str:
        """Cancel an order."""
        order_id, order = self._find(order_id)
        if self._busy:
            self._busy = False
            raise TimeoutError("The system is busy and nothing was changed. Try again.")
        self._cancelled.add(order_id)
        return f"Cancelled. Confirmation code: {order['code']}"

    def refund_order(self, order_id: str, amount: float) -> str:
        """Refund an amount on an order, once."""
        order_id, order = self._find(order_id)
        if order_id in self._refunded:
            raise ValueError(f"Already refunded. Confirmation code: {order['code']}")
        if not 0 < amount <= order["total"]:
            raise ValueError("The amount must be above 0 and at most the order's total.")
        self._refunded[order_id] = amount
        return f"Refunded. Confirmation code: {order['code']}"

    def state(self) -> dict[str, Any]:
        return {"cancelled": sorted(self._cancelled), "refunded": dict(self._refunded)}

    def _find(self, order_id: str) -> tuple[str, Order]:
        key = _key(order_id).removeprefix("ORDER")
        if key in self._replaced:
            raise LookupError(f"Order {key} was replaced by order {self._replaced[key]}.")
        if key not in self._orders:
            raise LookupError(f"Order {order_id} was not found.")
        return key, self._orders[key]


def _key(text: str) -> str:
    return "".join(filter(str.isalnum, text.upper()))
