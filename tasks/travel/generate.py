"""Write the travel suite's tasks: `python tasks/travel/generate.py`.

Answers are computed from the tables, never by the tools, so each checks the other.
"""

import random
from pathlib import Path
from typing import Any

from patternbench.base.source import load_source
from patternbench.suite.templates import Scene, write_templates

HERE = Path(__file__).parent
TABLES = load_source(HERE / "tools.py").module
LANGUAGES = ("en", "zh-Hant", "zh-Hans")
HOME_CURRENCIES = ["USD", "EUR", "GBP", "CAD", "AUD"]
ABSENT_CITIES = ["Nairobi/奈洛比/内罗毕", "Lima/利馬/利马", "Cairo/開羅/开罗", "Hanoi/河內/河内"]
ABSENT_CURRENCIES = ["MXN", "ZAR", "PLN", "BRL"]


def whole(amount: float) -> int | None:
    """None near a half, where the order of the steps could change the rounding."""
    return round(amount) if abs(amount % 1 - 0.5) > 0.15 else None


class Trip(Scene):
    """Cities fill the slots `a`, `b`, `c`... as they are visited, and their nights `na`, `nb`..."""

    def __init__(self, rng: random.Random, language: str, serial: int) -> None:
        super().__init__(rng, language, serial)
        self.column = LANGUAGES.index(language)
        self.home = self.slots["home"] = rng.choice(HOME_CURRENCIES)
        abroad = [city for city in TABLES.CITIES[:-1] if city.currency != self.home]
        self.cities = rng.sample(abroad, len(abroad))
        self.free = list("abcdef")

    def visit(self, count: int) -> list[Any]:
        cities = [self.cities.pop() for _ in range(count)]
        for city in cities:
            slot = self.free.pop(0)
            self.slots |= {slot: city.names[self.column], f"n{slot}": self.rng.randint(2, 7)}
        return cities

    def weather(self, city: Any, fahrenheit: bool = False) -> Any:
        unit = {"fahrenheit": True} if fahrenheit else {}
        self.call("get_weather", city=city.names[self.column], **unit)
        return (city.celsius * 18 + 320) / 10 if fahrenheit else city.celsius

    def hotel(self, city: Any) -> Any:
        self.call("get_hotel_price", city=city.names[self.column])
        return city.hotel

    def exchange(self, amount: int, source: str, target: str) -> Any:
        self.call("convert", amount=amount, source=source, target=target)
        return amount * TABLES.PER_DOLLAR[target] / TABLES.PER_DOLLAR[source]

    def night_at_home(self, city: Any) -> Any:
        self.call("get_currency", city=city.names[self.column])
        return self.exchange(self.hotel(city), city.currency, self.home)

    def cash(self, count: int) -> list[tuple[int, str]]:
        """Sums in different currencies, which fill the slots `a`, `b`, `c`..."""
        codes = list(dict.fromkeys(city.currency for city in self.cities))[:count]
        sums = [(round(self.rng.uniform(60, 900) * TABLES.PER_DOLLAR[c]), c) for c in codes]
        self.slots |= {self.free.pop(0): f"{amount} {code}" for amount, code in sums}
        return sums

    def work_out(self, expression: str) -> None:
        self.call("calculator", expression=expression)

    def note(self) -> int:
        self.visit(1)
        old, new = self.rng.sample(range(13, 90), 2)
        self.slots |= {"old": old, "new": new}
        return new

    def temperature(self, fahrenheit: bool = False, turns: int = 1) -> str:
        (city,) = self.visit(1)
        if turns > 1:
            self.weather(city)
        return f"{self.weather(city, fahrenheit):g}"

    def tickets(self) -> int:
        count, price = self.rng.randint(23, 89), self.rng.randint(1100, 4900)
        self.slots |= {"count": count, "price": price}
        self.work_out(f"{count} * {price}")
        return count * price

    def price(self) -> Any:
        return self.hotel(*self.visit(1))

    def stay(self) -> Any:
        price = self.price()
        self.work_out(f"{price} * {self.slots['na']}")
        return price * self.slots["na"]

    def night(self) -> int | None:
        return whole(self.night_at_home(*self.visit(1)))

    def tour(self, cities: int, budget: bool = False) -> int | None:
        prices = [self.night_at_home(city) for city in self.visit(cities)]
        stays = [(price, self.slots[f"n{s}"]) for price, s in zip(prices, "abcdef", strict=False)]
        cost = sum(price * nights for price, nights in stays)
        terms = " + ".join(f"{price:.2f} * {nights}" for price, nights in stays)
        funds = self.slots["budget"] = int(round(cost, -2)) + self.rng.randrange(200, 900, 50)
        self.work_out(f"{funds} - ({terms})" if budget else terms)
        return whole(funds - cost if budget else cost)

    def longer_stay(self) -> int | None:
        (city,) = self.visit(1)
        price, nights = self.hotel(city), self.rng.randint(2, 5)
        self.slots["na"] = nights
        self.work_out(f"{price} * {nights}")
        self.call("get_currency", city=city.names[self.column])
        self.work_out(f"{price} * ({nights} + 2)")
        return whole(self.exchange(price * (nights + 2), city.currency, self.home))

    def wallet(self, sums: int) -> int | None:
        values = [self.exchange(amount, code, self.home) for amount, code in self.cash(sums)]
        if sums > 1:
            self.work_out(" + ".join(f"{value:.2f}" for value in values))
        return whole(sum(values))

    def other_currency(self) -> int | None:
        (amount, source), (_, other) = self.cash(2)
        self.slots["other"] = other
        self.exchange(amount, source, other)
        return whole(self.exchange(amount, source, self.home))

    def gap(self) -> Any:
        low, high = sorted(map(self.weather, self.visit(2)))
        self.work_out(f"{high} - ({low})")
        return high - low if high - low > 2 else None

    def extreme(self, cities: int, lowest: bool = False, fahrenheit: bool = False) -> str:
        readings = [self.weather(city, fahrenheit) for city in self.visit(cities)]
        return f"{min(readings) if lowest else max(readings):g}"

    def average(self) -> str:
        readings = [self.weather(city) for city in self.visit(5)]
        self.work_out(f"({' + '.join(map(str, readings))}) / 5")
        return f"{sum(readings) / 5:.1f}"

    def warmest_hotel(self) -> Any:
        return self.hotel(max(self.visit(3), key=self.weather))

    def first_warm(self) -> Any:
        limit = self.slots["limit"] = self.rng.choice([15, 20, 25])
        cities = self.visit(6)
        warm = next((city for city in cities if self.weather(city) > limit), None)
        return self.hotel(warm) if warm in cities[1 + self.serial % 3 :] else None

    def town(self, ask: str) -> Any:
        names, nearest = self.rng.choice(list(TABLES.TOWNS.items()))
        city = next(city for city in TABLES.CITIES if nearest in city.names)
        self.slots["a"] = names.split("/")[self.column]
        for name in (self.slots["a"], nearest):
            self.call("get_weather" if ask == "celsius" else "get_hotel_price", city=name)
        return getattr(city, ask)

    def absent_city(self) -> str:
        self.slots["a"] = self.rng.choice(ABSENT_CITIES).split("/")[self.column]
        self.call("get_weather", city=self.slots["a"])
        return "unknown"

    def absent_currency(self) -> str:
        amount, code = self.rng.randrange(200, 9000, 50), self.rng.choice(ABSENT_CURRENCIES)
        self.slots["a"] = f"{amount} {code}"
        self.call("convert", amount=amount, source=code, target=self.home)
        return "unknown"


def main(folder: Path) -> None:
    write_templates(HERE / "templates.toml", Trip, folder)


if __name__ == "__main__":
    main(HERE)
