"""Each public function is a tool. The model sees its name, its type hints and its docstring."""

DELIVERY = {
    "Taipei": {"days": 1, "fee": 4},
    "Tainan": {"days": 3, "fee": 6},
    "Hualien": {"days": 5, "fee": 9},
}


def delivery_days(city: str) -> int:
    """How many days a delivery takes.

    Args:
        city: Its English name.
    """
    return _delivery(city)["days"]


def delivery_fee(city: str) -> int:
    """What a delivery costs.

    Args:
        city: Its English name.
    """
    return _delivery(city)["fee"]


def _delivery(city: str) -> dict[str, int]:
    if city.title() not in DELIVERY:
        # The model reads this message, so say how to do better.
        raise ValueError(f"we deliver to {', '.join(DELIVERY)} only")
    return DELIVERY[city.title()]
