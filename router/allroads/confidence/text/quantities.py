"""Parses a number with its unit or currency, and compares such quantities by exact conversion."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from allroads.confidence.text.numbers import (
    SCALES,
    foreign_number_to_figures,
    format_number,
    number_words_to_figures,
    read_number,
)


class Unit(NamedTuple):
    """A unit of measure. Units of one dimension convert by their `size`, a multiple of the base unit."""

    symbol: str
    dimension: str
    size: Fraction


# Key: a dimension. Value: its units, separated by semicolons, each as a size and then its names. The first
# name is the one that is shown, and an underscore stands for a space.
_TABLE = {
    "ratio": "1/100 % percent pct per_cent por_ciento pour_cent prozent; 1/1000 ‰",
    "points": "1 pp percentage_point",
    "USD": "1 $ dollar usd us_dollar buck dólar dólares долларов 美元 ドル; 1/100 cents cent ¢",
    "EUR": "1 € euro eur евро 欧元",
    "GBP": "1 £ gbp pound_sterling pounds_sterling; 1/100 pence",
    "yen": "1 ¥ yen jpy yuan cny rmb 円 元",
    "INR": "1 ₹ rupee inr rs",
    "KRW": "1 ₩ krw",
    "CHF": "1 CHF franc",
    "CAD": "1 CAD C$",
    "AUD": "1 AUD A$",
    "BRL": "1 BRL R$ reais",
    "RUB": "1 ₽ ruble rouble руб рублей",
    "length": "1 m meter metre metro mètre м 米;"
    "1000 km kilometer kilometre kilómetro kilomètre км 公里 千米;"
    "1/100 cm centimeter centimetre см 厘米; 1/1000 mm millimeter millimetre; 1e-6 μm micrometer micron;"
    "1e-9 nm nanometer nanometre; 1e-10 Å angstrom; 0.0254 inches inch in; 0.3048 ft foot feet;"
    "0.9144 yd yard; 1609.344 miles mile mi; 9460730472580800 ly light_year",
    "length^2": "10000 ha hectare; 4046.8564224 acres acre",
    "length^3": "1/1000 L l liter litre litro; 1e-6 mL ml milliliter millilitre cc;"
    "0.003785411784 gallons gallon gal; 0.000946352946 quarts quart qt; 0.000473176473 pints pint;"
    "0.0002365882365 cups cup; 0.00001478676478125 tbsp tablespoon; 0.00000492892159375 tsp teaspoon",
    "mass": "1 kg kilogram kilo кг 千克 公斤; 1/1000 g gram 克; 1e-6 mg milligram; 1e-9 μg mcg microgram;"
    "1000 tonnes tonne ton; 0.45359237 lb pound; 0.028349523125 oz ounce",
    "time": "1 s second sec segundo seconde sekunden секунд 秒; 1/1000 ms millisecond;"
    "1e-6 μs microsecond; 1e-9 ns nanosecond; 60 minutes minute min minuto minuten минут 分钟;"
    "3600 hours hour hr h hora heure stunde stunden часа часов 小时 時間;"
    "86400 days day día jour tage дней 天; 604800 weeks week wk semana semaine wochen",
    "calendar": "1 months month meses mois monate; 12 years year yr año jahre лет; 120 decades decade;"
    "1200 century centuries",
    "length/time": "0.44704 mph; 5/18 km/h kph kmh",
    "degrees": "1 ° degree deg grado degré grad 度",
    "degrees Celsius": "1 °C °_C celsius degree_celsius degrees_celsius degrees_c",
    "degrees Fahrenheit": "1 °F °_F fahrenheit degree_fahrenheit degrees_fahrenheit degrees_f",
    "kelvin": "1 K kelvin",
    "radians": "1 rad radian",
    "energy": "1 J joule; 1000 kJ kilojoule; 1e6 MJ; 1/1000 mJ; 3600 Wh; 3600000 kWh kilowatt_hour;"
    "4.184 cal calorie; 4184 kcal kilocalorie; 1.602176634e-19 eV; 1.602176634e-16 keV; 1.602176634e-13 MeV",
    "power": "1 W watt; 1000 kW kilowatt; 1e6 MW megawatt; 1/1000 mW milliwatt",
    "force": "1 N newton; 1000 kN",
    "pressure": "1 Pa pascal; 1000 kPa; 1e6 MPa; 1e9 GPa; 101325 atm; 101325/760 mmHg torr; 6894.757 psi",
    "frequency": "1 Hz hertz; 1000 kHz; 1e6 MHz; 1e9 GHz; 1/60 rpm",
    "voltage": "1 V volt; 1/1000 mV; 1000 kV",
    "current": "1 A amp ampere; 1/1000 mA; 1e-6 μA",
    "resistance": "1 Ω ohm; 1000 kΩ; 1e6 MΩ",
    "amount": "1 mol mole; 1/1000 mmol",
    "concentration": "1 M molar; 1/1000 mM; 1e-6 μM",
    "data": "1 bytes byte; 1/8 bits bit; 1e3 kB KB kilobyte; 1e6 MB megabyte; 1e9 GB gigabyte;"
    "1e12 TB terabyte; 1024 KiB; 1048576 MiB; 1073741824 GiB; 125000 Mb megabit; 125000000 Gb gigabit",
}


def _build_units_by_name() -> dict[str, Unit]:
    units: dict[str, Unit] = {}
    for dimension, entries in _TABLE.items():
        for entry in entries.split(";"):
            size, *names = entry.split()
            unit = Unit(names[0], dimension, Fraction(size))
            units |= {name.replace("_", " "): unit for name in names}
    return units


_UNITS = _build_units_by_name()
_NAME = re.compile(
    r"[ -]?(?:(square|sq\.?|cubic) )?(°(?: ?[CF]\b)?|[%‰$€£¥₹₽¢]|[^\W\d_]+)(?:[ -]([a-zA-Z]+))?"
)
_POWER = re.compile(r" ?\^ ?(?:\{(-?\d)\}|(-?\d)(?!\d))| (squared|cubed)\b")
_PER = re.compile(r" ?/ ?| per | (?:an?|each) (?=hour|second|minute|day|week|month|year)")
_POWERS = {"square": 2, "sq": 2, "sq.": 2, "squared": 2, "cubic": 3, "cubed": 3}
_SIGNS = ("$", "€", "£", "¥", "₹")
_CURRENCY = re.compile(
    r"(-?) ?(?:(?:US ?)?([$€£¥₹₽₩]|[RAC]\$)|(USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|BRL|Rs)\.?) ?"
)
_RATE = re.compile(r" ?/| per | an? | each ")
_SHORT_SCALE = re.compile(r"(k|K|M|m|B| ?bn)\b")
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9}
# After a number, these words make it part of something else: "2 pi", "5 or more", "3 squared".
_NOT_COUNTED = frozenset(
    f"{' '.join(SCALES)} or pi sqrt squared cubed factorial plus minus root sin cos tan log ln "
    "because since but if mod not isn't".split()
)
_COUNTED = re.compile(r"(?:[ -][^\W\d_π][^\W\d_]|[\u2e80-\ud7af]| a )(?:[^\W\d_]|[ '/.-])*")
# This matches the rest of a compound unit that is not in `_TABLE`, as in "kg·m/s" or "J K^{-1}".
_COMPOUND = re.compile(r"(?=.*[·*/^])(?:[·*/ ]\(?[A-Za-z°]{1,3}(?:\^\{?-?\d\}?)?\)?){1,4}")
_MAX_COUNTED_WORDS = 8


def singular(symbol: str) -> str:
    return "inch" if symbol == "inches" else symbol.removesuffix("s") if len(symbol) > 3 else symbol


def named_unit(name: str) -> Unit | None:
    """Look a unit up by name.

    Case distinguishes mW from MW, so it is ignored only if nothing else matches.
    """
    lowered = name.lower() if len(name) > 1 else name
    stem = lowered.removesuffix("s") if len(name) > 2 else lowered
    return _UNITS.get(name) or _UNITS.get(lowered) or _UNITS.get(stem)


def read_unit(text: str) -> tuple[Unit | None, str]:
    """Parse the unit that starts a text, such as "km per hour". Return it with the rest of the text."""
    unit, text = _read_simple_unit(text)
    if unit and (per := _PER.match(text)):
        below, rest = _read_simple_unit(text[per.end() :])
        if below:
            symbol = f"{unit.symbol}/{singular(below.symbol)}"
            dimension = f"{unit.dimension}/{below.dimension}"
            return Unit(symbol, dimension, unit.size / below.size), rest
    return unit, text


def _read_simple_unit(text: str) -> tuple[Unit | None, str]:
    name = _NAME.match(text)
    if not name:
        return None, text
    unit, end = named_unit(f"{name[2]} {name[3]}") if name[3] else None, name.end()
    if not unit:
        unit, end = named_unit(name[2]), name.end(2)
    if not unit or (name[2] == "in" and text[end : end + 1] == " "):
        return None, text
    power = _POWERS.get(name[1], 1)
    if raised := _POWER.match(text, end):
        power, end = _POWERS.get(raised[3]) or int(raised[1] or raised[2]), raised.end()
    if power != 1:
        unit = Unit(f"{unit.symbol}^{power}", f"{unit.dimension}^{power}", unit.size**power)
    return unit, text[end:]


@dataclass(frozen=True, slots=True)
class Quantity:
    """An exact number with an optional unit."""

    value: Fraction
    unit: Unit | None = None

    def __str__(self) -> str:
        text, symbol = format_number(self.value), self.unit.symbol if self.unit else ""
        if symbol.startswith(_SIGNS):
            text = f"{'-' * (self.value < 0)}{symbol[0]}{text.lstrip('-')}{symbol[1:]}"
        elif symbol:
            text += symbol if symbol[0] in "%‰°" else f" {singular(symbol) if self.value == 1 else symbol}"
        return text

    def matches(self, other: "Quantity", *, percent_asked: bool) -> bool:
        """Return whether both can be the same amount. A missing unit matches any unit."""
        if self.unit and other.unit:
            if self.unit.dimension == other.unit.dimension:
                return self.value * self.unit.size == other.value * other.unit.size
            return self.value == other.value and (
                _is_short_for(self.unit, other.unit) or _is_short_for(other.unit, self.unit)
            )
        measured, bare = (self, other) if self.unit else (other, self)
        if measured.unit and measured.unit.dimension == "ratio":
            # A bare 0.25 matches 25%, unless the question speaks of percent, where it may mean 0.25%.
            if measured.value * measured.unit.size == bare.value and not percent_asked:
                return True
            return self.value == other.value and (percent_asked or abs(self.value) > 1)
        return self.value == other.value


def _is_short_for(vague: Unit, exact: Unit) -> bool:
    """Return whether one unit can stand for the other: "$" for "$/day" or "°" for "°C", not "m" for "m/s"."""
    above, _, per = exact.symbol.partition("/")
    if above == vague.symbol:
        return above in _SIGNS or per in ("day", "week", "month", "year")
    return (vague.symbol, exact.symbol) in (("°", "°C"), ("°", "°F"), ("lb", "£"))


def read_quantity(text: str) -> tuple[Quantity, str] | None:
    """Parse the quantity in figures that starts a plain text. Return it with the rest of the text."""
    currency = _CURRENCY.match(text)
    found = read_number(text[currency.end() :] if currency else text)
    if not found:
        return None
    value, rest = found
    if (short := _SHORT_SCALE.match(rest)) and (currency or short[1] == "k"):
        value, rest = value * _SHORT_SCALES[short[1].strip().lower()], rest[short.end() :]
    if currency:
        sign = currency[2] or currency[3]
        unit, rest = read_unit(sign + rest) if _RATE.match(rest) else (None, rest)
        return Quantity(-value if currency[1] else value, unit or named_unit(sign)), rest
    unit, rest = read_unit(rest)
    # Add any amounts in smaller units that follow, since "2 hours 30 minutes" is one quantity.
    while unit and (more := read_number(rest.removeprefix(",").removeprefix(" and").lstrip())):
        smaller, after = read_unit(more[1])
        if not smaller or smaller.dimension != unit.dimension or smaller.size >= unit.size or more[0] < 0:
            break
        value += (more[0] if value >= 0 else -more[0]) * smaller.size / unit.size
        rest = after
        if unit.symbol not in _SIGNS:
            value, unit = value * unit.size / smaller.size, smaller
    return Quantity(value, unit), rest


def opening_quantity(text: str) -> tuple[Quantity, str] | None:
    """Parse the quantity, in figures or in words, that starts a text. Return it with the rest."""
    return (
        read_quantity(text)
        or read_quantity(number_words_to_figures(text))
        or read_quantity(foreign_number_to_figures(text))
    )


def whole_quantity(text: str) -> Quantity | None:
    """Parse a plain text that is only a quantity, apart from what it counts, as "18 apples left" is."""
    found = opening_quantity(text)
    if not found or not found[1]:
        return found and found[0]
    quantity, rest = found
    if quantity.unit and _COMPOUND.fullmatch(rest):
        symbol = quantity.unit.symbol + rest
        return Quantity(quantity.value, Unit(symbol, re.sub(r"[ ·*{}()]", "", symbol), Fraction(1)))
    if quantity.unit and rest.startswith("/") and len(rest) > 3:
        rest = f" per {rest[1:]}"
    words = rest.lower().replace(".", "").split()
    if not _COUNTED.fullmatch(rest) or len(words) > _MAX_COUNTED_WORDS or not _NOT_COUNTED.isdisjoint(words):
        return None
    # A number word before a capitalised word is a name, such as "One Direction".
    if not quantity.unit and text[0].isalpha() and rest.istitle():
        return None
    return quantity
