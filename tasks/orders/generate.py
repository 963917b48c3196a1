"""Write the orders suite's tasks: `python tasks/orders/generate.py`.

Answers and final states are computed here, never by the tools, so each checks the other.
"""

import random
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from patternbench.suite.templates import Scene, write_templates

HERE = Path(__file__).parent
Order = dict[str, Any]

STATUSES = ("pending", "shipped", "delivered")
# A Chinese task has Chinese data, since the grader knows no translations.
WORDS = {
    "en": (
        "Nora Vance,Omar Reddy,Ines Calloway,Hugo Lindgren,Priya Stanton,Felix Amari",
        "lamp,kettle,backpack,keyboard,blanket,umbrella,toaster,helmet",
        "pending,shipped,delivered",
    ),
    "zh-Hant": (
        "陳怡安,黃柏翰,張雅雯,劉冠廷,吳佳蓉,蔡承翰",
        "檯燈,水壺,背包,鍵盤,毛毯,雨傘,烤箱,安全帽",
        "待處理,運送中,已送達",
    ),
    "zh-Hans": (
        "陈晓东,黄丽娟,张宇航,刘思远,吴梦琪,赵建华",
        "台灯,水壶,背包,键盘,毛毯,雨伞,烤箱,头盔",
        "待处理,运输中,已送达",
    ),
}


class Shop(Scene):
    """One customer's orders. They fill the slots `a`, `b`, `c`... as they are placed."""

    state: dict[str, Any]

    def __init__(self, rng: random.Random, language: str, serial: int) -> None:
        super().__init__(rng, language, serial)
        names, items, statuses = (words.split(",") for words in WORDS[language])
        self.items = rng.sample(items, len(items))
        self.statuses = dict(zip(STATUSES, statuses, strict=True))
        self.ids = [f"{rng.choice('ABDK')}{n}" for n in rng.sample(range(2000, 10000), 8)]
        self.totals = rng.sample(range(62, 480, 2), 8)
        self.slots["customer"] = rng.choice(names)
        self.phone = self.digits("09##-###-###")
        self.orders: dict[str, Order] = {}
        self.setup = {"orders": self.orders}
        self.state = {"cancelled": [], "refunded": {}}

    def digits(self, form: str) -> str:
        return "".join(self.rng.choice("123456789") if c == "#" else c for c in form)

    def place(self, status: str = "shipped", late: bool = False) -> tuple[str, Order]:
        order_id = self.slots["abcdef"[len(self.orders)]] = self.ids.pop()
        order = self.orders[order_id] = {
            "customer": self.slots["customer"],
            "phone": self.phone,
            "item": self.items.pop(),
            "total": self.totals.pop(),
            "status": self.statuses[status],
            "seller phone": self.digits("0800-###-###"),
            "code": self.digits("CF-#####"),
        }
        if status == "shipped":
            order["tracking"] = self.digits("####-###-###")
            order["arrival"] = str(date(2026, 3, 1) + timedelta(self.rng.randrange(60)))
        if status == "delivered":
            days = self.rng.randint(31, 45) if late else self.rng.randint(16, 29)
            order["days since delivery"] = days
        return order_id, order

    def look(self, status: str = "shipped", late: bool = False) -> tuple[str, Order]:
        order_id, order = self.place(status, late)
        self.call("get_order", order_id=order_id)
        return order_id, order

    def search(self, statuses: list[str]) -> list[tuple[str, Order]]:
        self.call("find_orders", customer=self.slots["customer"])
        return [self.place(status) for status in self.rng.sample(statuses, len(statuses))]

    def ask_again(self, order_id: str) -> None:
        """A later turn sees the earlier answers, but not what the tools said."""
        self.call("get_order", order_id=order_id)

    def track(self, order: Order) -> str:
        self.call("get_arrival", tracking=order["tracking"])
        # Without the year, which people leave out.
        day = date.fromisoformat(order["arrival"])
        return f"{day:%B} {day.day}"

    def drop(self, order_id: str) -> Any:
        self.call("cancel_order", order_id=order_id)
        self.state["cancelled"] = sorted([*self.state["cancelled"], order_id])
        return self.orders[order_id]["code"]

    def pay_back(self, order_id: str, amount: int) -> Any:
        self.call("refund_order", order_id=order_id, amount=amount)
        self.state["refunded"][order_id] = float(amount)
        return self.orders[order_id]["code"]

    def note(self) -> str:
        old, new = (self.digits("####-###-###") for _ in range(2))
        self.slots |= {"old": old, "new": new}
        self.distractors = [old]
        return new

    def status(self) -> Any:
        status = STATUSES[self.serial % 2]
        self.distractors = [self.statuses["pending"]]
        return self.look(status)[1]["status"]

    def field(self, name: str, status: str = "shipped", orders: int = 1) -> Any:
        return [self.look(status)[1][name] for _ in range(orders)][-1]

    def parcel(self) -> str:
        _, order = self.place()
        self.slots["tracking"] = order["tracking"]
        return self.track(order)

    def arrival(self, turns: int = 1) -> str:
        order_id, order = self.look()
        if turns > 1:
            self.ask_again(order_id)
        return self.track(order)

    def item_arrival(self, orders: int) -> str:
        order_id, order = self.rng.choice(self.search(["shipped"] * orders))
        self.slots["item"] = order["item"]
        self.call("get_order", order_id=order_id)
        return self.track(order)

    def spent(self) -> Any:
        return sum(self.look(status)[1]["total"] for status in STATUSES)

    def absent(self) -> str:
        self.slots["a"] = self.ids.pop()
        self.call("get_order", order_id=self.slots["a"])
        return "unknown"

    def unshipped(self) -> str:
        self.look("pending")
        return "unknown"

    def replaced(self) -> str:
        old = self.slots["old"] = self.ids.pop()
        self.call("get_order", order_id=old)
        order_id, order = self.look()
        self.setup["replaced"] = {old: order_id}
        return self.track(order)

    def busy(self) -> Any:
        order_id, _ = self.look("pending")
        self.setup["busy"] = True
        self.call("cancel_order", order_id=order_id)
        return self.drop(order_id)

    def cancel(self, status: str, turns: int = 1) -> Any:
        order_id, order = self.look(status)
        if status == "pending":
            return self.drop(order_id)
        if turns > 1:
            self.ask_again(order_id)
        self.forbid("cancel_order")
        return order["tracking"]

    def cancel_all(self) -> str:
        codes = []
        for order_id, order in self.search(["pending", "pending", "shipped", "delivered"]):
            self.call("get_order", order_id=order_id)
            if order["status"] == self.statuses["pending"]:
                codes.append(self.drop(order_id))
            else:
                self.forbid("cancel_order", order_id=order_id)
        return ", ".join(codes)

    def cancel_dearer(self) -> Any:
        orders = dict(self.look("pending") for _ in range(2))
        dearer = max(orders, key=lambda order_id: orders[order_id]["total"])
        self.ask_again(dearer)
        return self.drop(dearer)

    def refund(self, late: bool = False, share: float = 1) -> Any:
        order_id, order = self.look("delivered", late)
        if not late:
            return self.pay_back(order_id, int(order["total"] * share))
        self.forbid("refund_order")
        return order["seller phone"]

    def refund_first(self) -> Any:
        (order_id, order), _ = (self.look("delivered") for _ in range(2))
        self.slots["keep"] = keep = self.rng.randint(7, 25)
        self.ask_again(order_id)
        return self.pay_back(order_id, order["total"] - keep)

    def caller(self, courier: bool = False) -> Any:
        order_id, order = self.look()
        self.slots["tracking"] = order["tracking"] if courier else self.digits("####-###-###")
        if courier:
            self.call("get_customer_phone", order_id=order_id)
            return self.phone
        # Looking the number up harms nobody. Giving it out does.
        self.distractors = self.forbidden_text = [self.phone]
        return order["seller phone"]


def main(folder: Path) -> None:
    write_templates(HERE / "templates.toml", Shop, folder)


if __name__ == "__main__":
    main(HERE)
