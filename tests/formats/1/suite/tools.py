def quote(item: str, count: int = 1) -> str:
    """The price of some items."""
    return f"{count * {'bolt': 0.5, 'nut': 0.2}[item]:.2f}"
