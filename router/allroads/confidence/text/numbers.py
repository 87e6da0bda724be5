"""Finds and parses numbers, in figures or in words. Values are exact fractions, never floats.

- `numbers_in` is the quick reader: it lists the numbers that a text mentions.
- `read_number` is the thorough one: it parses one number with its sign, fraction, exponent and scale.
- `number_words_to_figures` and `foreign_number_to_figures` prepare text for either.
"""

import re
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache

from text_to_num import alpha2digit

from allroads.confidence.text.markup import normalise_characters

SCALES = {
    "dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7,
    "billion": 10**9, "trillion": 10**12, "千": 10**3, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8,
}  # fmt: skip

_SMALL_NAMES = "zero one two three four five six seven eight nine ten eleven twelve"
NUMBER_WORDS = {word: str(number) for number, word in enumerate(_SMALL_NAMES.split()) if word != "one"}
"""Words that are a number wherever they stand. "One" is left out, since it is mostly a pronoun."""
_SMALL = rf"(?:{_SMALL_NAMES.replace(' ', '|')}|[a-z]{{3,5}}teen|[a-z]{{3,5}}ty)"
_PARTS = ["half", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
_DIVISORS = {"quarter": 4, "halve": 2} | {part: divisor for divisor, part in enumerate(_PARTS, 2)}
_FRACTION = re.compile(rf"\b(?:(a|{_SMALL})[ -]({'|'.join(_DIVISORS)})s?|half(?: an?\b)?)\b", re.IGNORECASE)
_ANY_NUMBER = re.compile(
    r"zero|one|two|th(?:ree|ir|ous)|f(?:our|orty|i[vfr])|s(?:ix|even|econd)|e(?:ight|leven)|nin|ten|twe"
    r"|h(?:alf|undred)|dozen|illion|quarter"
)
_ONE_OF_A_SCALE = re.compile(r"\ba (?=dozen|hundred|thousand|[mb]illion)", re.IGNORECASE)
# A scale word after a figure is kept from `alpha2digit`, which would turn "3 million" into two numbers.
_SCALED = re.compile(r"(?<=\d )(hundred|thousand|[mb]illion|trillion)", re.IGNORECASE)
_LANGUAGES = ("es", "fr", "de", "pt", "it")
_LONGEST_WORD = 200
_ALSO_ENGLISH = frozenset(("once", "elf", "due", "cent", "seize", "sept", "otto", "mil", "null"))
_CHINESE_DIGITS = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_CHINESE_SCALES = {"十": 10, "百": 100, "千": 1000}
_CHINESE = re.compile(
    "^[零一二两三四五六七八九十][零一二两三四五六七八九十百千]{0,9}(?=万?[个個只本人元岁天次]?$)"
)

MAX_EXPONENT = 1000
"""A number with a larger power of ten is not parsed, since its digits would take too long to compute."""
DIGITS = re.compile(r"\d\d*(?:[.,]\d+)*")
"""A run of digits, with any separators inside it."""
_NEGATIVE = re.compile(r"[-−](?<![\w)\]}%][-−])(?<![\d)] [-−])\$?(\.?\d[\d,.]*)")
_RESULT = re.compile(r"=[ \\$(]{0,5}([-−]?)\$?(\.?\d[\d,.]*+)(?! ?[-+*/×÷^])")
# This pattern starts with one set of characters, which a search finds several times faster than alternatives.
_VALUE = re.compile(r"[0-9.](?:(?<!\.)[0-9]*(?:,[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?|(?<![\w.)]\.)[0-9]+)")

# The next three patterns are ways to group thousands, each with an optional decimal part. "1.234" and "1,234"
# are ambiguous, and are read the English way.
_ENGLISH = r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?"
_CONTINENTAL = r"[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})|\d+,\d+"
_SPACED = r"[1-9]\d{0,2}(?:[ '_]\d{3})+(?:[.,]\d+)?(?!/)"
_DECIMAL = re.compile(rf"(?:(?P<english>{_ENGLISH})|(?P<other>{_CONTINENTAL}|{_SPACED})|\d*\.\d+|\d+)(?!\d)")
_SIGN = re.compile(r"(?:(-|minus |negative )|\+|positive )? ?", re.IGNORECASE)
_RATIO = r"\\frac\{ ?(-?[\d.,]+) ?\}\{ ?(-?[\d.,]+) ?\}"
_LATEX_FRACTION = re.compile(_RATIO)
_MIXED = re.compile(rf"(?: | and |-)(\d+)/(\d+)(?![\d.]\d)| ?{_RATIO}")
_DIVISOR = re.compile(r" ?/ ?| out of | over ")
_EXPONENT = re.compile(r"[eE]([-+]?\d+)| ?[×·*xX] ?10 ?\^ ?(?:\{ ?([-+]?\d+) ?\}|\(([-+]?\d+)\)|([-+]?\d+))")
_REPEATING = re.compile(r"(\d*)\.(\d*)\\(?:overline|bar)\{(\d+)\}")
_SCALE = re.compile(rf" ?((?i:{'|'.join(sorted(SCALES, key=len, reverse=True))}))s?(?![a-zA-Z])")
_ORDINAL = re.compile(r"(?:st|nd|rd|th)\b")


def number_words_to_figures(text: str) -> str:
    """Write a text's English number words in figures: "two and a half dozen" becomes "2 and 1/2 dozen"."""
    if not _ANY_NUMBER.search(text.lower()):
        return text
    text = _FRACTION.sub(_fraction_in_figures, _ONE_OF_A_SCALE.sub("one ", text))
    parts = _SCALED.split(text)
    parts[::2] = (alpha2digit(part, "en", 0) for part in parts[::2])
    return "".join(parts)


def foreign_number_to_figures(text: str) -> str:
    """Write the number that opens a short text in figures, if it is a word of another language."""
    if chinese := _CHINESE.match(text):
        total = digit = 0
        for character in chinese[0]:
            if scale := _CHINESE_SCALES.get(character):
                total, digit = total + (digit or 1) * scale, 0
            else:
                digit = digit * 10 + _CHINESE_DIGITS[character]
        return f"{total + digit}{text[chinese.end() :]}"
    # Skip words of under three letters, since one such as "un" may be an article.
    if not 3 <= len(word := text.partition(" ")[0].lower()) <= _LONGEST_WORD or word in _ALSO_ENGLISH:
        return text
    return str(alpha2digit(text, language, 0)) if (language := _language_of_number_word(word)) else text


@lru_cache(maxsize=4096)
def _language_of_number_word(word: str) -> str | None:
    """Return the language in which a word is a number, if there is one."""
    return next((each for each in _LANGUAGES if alpha2digit(word, each, 0).isdigit()), None)


def _fraction_in_figures(said: re.Match[str]) -> str:
    above = "1" if said[1] in (None, "a", "A") else alpha2digit(said[1], "en", 0)
    return f"{above}/{_DIVISORS[(said[2] or 'half').lower()]}" if above.isdigit() else said[0]


def numbers_in(text: str) -> frozenset[str]:
    """Return the numbers in a text, without signs and in their shortest form: "1,200.0" gives "1200"."""
    if not text.isascii():
        text = normalise_characters(text)
    if "\\" in text or "{,}" in text:
        text = text.replace("{,}", ",").replace(",\\!", ",")
    return frozenset([found if found.isdigit() else _shortest_form(found) for found in _VALUE.findall(text)])


def negative_numbers_in(text: str) -> frozenset[str]:
    """Return those of `numbers_in(text)` that have a minus sign which is not a subtraction."""
    signed = _NEGATIVE.findall(text) if "-" in text or "−" in text else ()
    return numbers_in(" ".join(signed)) if signed else frozenset()


def last_equation_result(text: str) -> tuple[str, frozenset[str]] | None:
    """Return the sign and number after a step's last "=". They differ in "10 - 3 = 7" and "10 - 7 = 3"."""
    found = _RESULT.findall(text) if "=" in text else ()
    return (found[-1][0].replace("−", "-"), numbers_in(found[-1][1])) if found else None


def _shortest_form(number: str) -> str:
    whole, _, decimals = number.replace(",", "").partition(".")
    decimals = decimals.rstrip("0")
    return f"{whole or 0}.{decimals}" if decimals else whole or "0"


def read_number(text: str) -> tuple[Fraction, str] | None:
    """Parse the number in figures that starts a plain text. Return it with the rest of the text."""
    sign = _SIGN.match(text)
    assert sign
    text = text[sign.end() :]
    try:
        found = _read_figures(text)
    except (ZeroDivisionError, ValueError):
        return None
    return (-found[0], found[1]) if found and sign[1] else found


def _read_figures(text: str) -> tuple[Fraction, str] | None:
    if fraction := _LATEX_FRACTION.match(text):
        return _parse_ratio(fraction[1], fraction[2]), text[fraction.end() :]
    if repeating := _REPEATING.match(text):
        whole, fixed, cycle = repeating.groups()
        nines = (10 ** len(cycle) - 1) * 10 ** len(fixed)
        return Fraction(f"0{whole}.{fixed}0") + Fraction(int(cycle), nines), text[repeating.end() :]
    digits = _DECIMAL.match(text)
    if not digits:
        return None
    value, end = _parse_decimal(digits), digits.end()
    if end == len(text):
        return value, ""
    if value.denominator == 1 and (mixed := _MIXED.match(text, end)):
        part = _parse_ratio(mixed[1] or mixed[3], mixed[2] or mixed[4])
        if 0 < part < 1:
            value, end = value + part, mixed.end()
    elif (divisor := _DIVISOR.match(text, end)) and (below := _DECIMAL.match(text, divisor.end())):
        value, end = value / _parse_decimal(below), below.end()
    elif exponent := _EXPONENT.match(text, end):
        power = int(exponent[exponent.lastindex or 0])
        if abs(power) > MAX_EXPONENT:
            return None
        value, end = value * Fraction(10) ** power, exponent.end()
    elif ordinal := _ORDINAL.match(text, end):
        end = ordinal.end()
    while scale := _SCALE.match(text, end):
        value, end = value * SCALES[scale[1].casefold()], scale.end()
    return value, text[end:]


def _parse_decimal(digits: re.Match[str]) -> Fraction:
    text = digits[0]
    if digits["other"]:
        if "," in text or text.count(".") > 1:
            text = text.replace(".", "").replace(",", ".")
        text = re.sub("[ '_]", "", text)
    whole, _, decimals = text.replace(",", "").partition(".")
    return Fraction(int(whole + decimals), 10 ** len(decimals)) if decimals else Fraction(int(whole))


def _parse_ratio(above: str, below: str) -> Fraction:
    parts = [read_number(above), read_number(below)]
    top, bottom = [part[0] for part in parts if part and not part[1]]
    return top / bottom


def format_number(value: Fraction) -> str:
    """Write a number in its one canonical form, which `read_number` reads back exactly."""
    top, bottom = value.numerator, value.denominator
    if bottom == 1 and abs(top) < 10**21:
        return str(top)
    # Write a fraction if the decimal would never end, as when the denominator divides no power of ten.
    if pow(10, bottom.bit_length(), bottom):
        return f"{top}/{bottom}"
    exact = Context(prec=top.bit_length() + bottom.bit_length())
    decimal = exact.normalize(exact.divide(Decimal(top), Decimal(bottom)))
    written, scientific = f"{decimal:f}", f"{decimal:e}".replace("+", "")
    return scientific if len(written) > len(scientific) + 5 else written
