"""The tools of a made-up shop. Each episode of a run, and each chat, starts from these orders."""

ORDERS = {
    1001: {"item": "kettle", "price": 35, "status": "delivered"},
    1002: {"item": "lamp", "price": 48, "status": "shipped"},
    1003: {"item": "teapot", "price": 22, "status": "delivered"},
    1004: {"item": "rug", "price": 120, "status": "refunded"},
}


def get_order(number: int) -> dict:
    """Return an order's item, price in dollars and status."""
    if number not in ORDERS:
        raise ValueError(f"there is no order {number}")
    return ORDERS[number]


def refund(number: int) -> str:
    """Pay back the whole price of a delivered order."""
    order = get_order(number)
    if order["status"] != "delivered":
        raise ValueError(f"order {number} is {order['status']}, so it cannot be refunded")
    order["status"] = "refunded"
    return f"Refunded {order['price']} dollars."
