"""Made-up weather, prices and rates. Results are bare, so that one can go into the next call."""

from typing import NamedTuple

from patternbench.tools.calculator import calculator as _calculate


class City(NamedTuple):
    # In English, Traditional and Simplified Chinese, and then other spellings.
    names: list[str]
    celsius: int
    hotel: int
    currency: str


# The last city is kept for the worked examples.
ROWS = """\
Tokyo/東京/东京,14,18400,JPY
Osaka/大阪/大阪,17,13700,JPY
Taipei/台北/台北/臺北,24,3650,TWD
Kaohsiung/高雄/高雄,29,2480,TWD
Seoul/首爾/首尔,-3,142000,KRW
Beijing/北京/北京,-6,685,CNY
Shanghai/上海/上海,11,790,CNY
Bangkok/曼谷/曼谷,35,2950,THB
Singapore/新加坡/新加坡,31,238,SGD
Sydney/雪梨/悉尼,27,264,AUD
London/倫敦/伦敦,8,187,GBP
Paris/巴黎/巴黎,12,203,EUR
Rome/羅馬/罗马,19,156,EUR
Lisbon/里斯本/里斯本,22,128,EUR
Zurich/蘇黎世/苏黎世/Zürich,4,276,CHF
Oslo/奧斯陸/奥斯陆,-9,1840,NOK
Toronto/多倫多/多伦多,-12,219,CAD
Chicago/芝加哥/芝加哥,6,194,USD
Dubai/杜拜/迪拜,43,617,AED
"""
CITIES = [
    City(names.split("/"), int(celsius), int(hotel), currency)
    for names, celsius, hotel, currency in (row.split(",") for row in ROWS.splitlines())
]
# Small places, and the city whose figures stand for each.
TOWNS = {
    "Kamakura/鎌倉/镰仓": "Tokyo",
    "Jiufen/九份/九份": "Taipei",
    "Sintra/辛特拉/辛特拉": "Lisbon",
    "Tivoli/蒂沃利/蒂沃利": "Rome",
    "Giverny/吉維尼/吉维尼": "Paris",
    "Ayutthaya/大城/大城": "Bangkok",
}
PER_DOLLAR = {
    "USD": 1.0,
    "EUR": 0.874,
    "GBP": 0.713,
    "CHF": 0.826,
    "JPY": 137.6,
    "TWD": 29.35,
    "KRW": 1263.0,
    "CNY": 6.72,
    "THB": 37.4,
    "SGD": 1.41,
    "AUD": 1.63,
    "NOK": 9.58,
    "CAD": 1.27,
    "AED": 3.67,
}


def get_weather(city: str, fahrenheit: bool = False) -> str:
    """A city's temperature now, in Celsius unless fahrenheit is true."""
    celsius = _find(city).celsius
    return f"{celsius * 1.8 + 32 if fahrenheit else celsius:g}"


def get_hotel_price(city: str) -> int:
    """The price of one hotel night, in the city's currency."""
    return _find(city).hotel


def get_currency(city: str) -> str:
    """The code of a city's currency."""
    return _find(city).currency


def convert(amount: float, source: str, target: str) -> str:
    """Convert money between currency codes, such as USD."""
    return f"{amount / _rate(source) * _rate(target):.2f}"


def calculator(expression: str) -> str:
    """Work out arithmetic, such as (2 + 3) * 4."""
    return _calculate(expression)


def _find(name: str) -> City:
    # "Tokyo, Japan" and 台北市 name their cities too.
    key = name.split(",")[0].strip().removesuffix("市").casefold()
    for city in CITIES:
        if key in map(str.casefold, city.names):
            return city
    for names, nearest in TOWNS.items():
        if key in names.casefold().split("/"):
            raise LookupError(f"{name} is listed under {nearest}. Use that city.")
    raise LookupError(f"No data for {name}.")


def _rate(code: str) -> float:
    if (key := code.strip().upper()) not in PER_DOLLAR:
        raise LookupError(f"No data for {code}. The codes are {', '.join(PER_DOLLAR)}.")
    return PER_DOLLAR[key]
