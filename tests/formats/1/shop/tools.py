class World:
    def __init__(self, pens: int = 0):
        self._pens = pens

    def sell(self, count: int) -> int:
        """Sell pens, and say how many are left."""
        self._pens -= count
        return self._pens

    def give_away(self, count: int) -> int:
        """Give pens away."""
        return self.sell(count)

    def state(self):
        return {"pens": self._pens}
