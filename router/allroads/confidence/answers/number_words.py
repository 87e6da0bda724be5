"""Numbers written out, turned into figures."""

import re
from functools import lru_cache

from text_to_num import alpha2digit

SCALES = {
    "dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7,
    "billion": 10**9, "trillion": 10**12, "千": 10**3, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8,
}  # fmt: skip

_SMALL = (
    r"(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]{3,5}teen|[a-z]{3,5}ty)"
)
_PARTS = ["half", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
_DIVISORS = {"quarter": 4, "halve": 2} | {part: divisor for divisor, part in enumerate(_PARTS, 2)}
_FRACTION = re.compile(rf"\b(?:(a|{_SMALL})[ -]({'|'.join(_DIVISORS)})s?|half(?: an?\b)?)\b", re.IGNORECASE)
_ANY_NUMBER = re.compile(
    r"zero|one|two|th(?:ree|ir|ous)|f(?:our|orty|i[vfr])|s(?:ix|even|econd)|e(?:ight|leven)|nin|ten|twe"
    r"|h(?:alf|undred)|dozen|illion|quarter"
)
_ONE_OF_A_SCALE = re.compile(r"\ba (?=dozen|hundred|thousand|[mb]illion)", re.IGNORECASE)
# The library would read a scale that follows figures as a number of its own.
_SCALED = re.compile(r"(?<=\d )(hundred|thousand|[mb]illion|trillion)", re.IGNORECASE)
_LANGUAGES = ("es", "fr", "de", "pt", "it")
_LONGEST_WORD = 200
_ALSO_ENGLISH = frozenset(("once", "elf", "due", "cent", "seize", "sept", "otto", "mil", "null"))
_CHINESE_DIGITS = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_CHINESE_SCALES = {"十": 10, "百": 100, "千": 1000}
_CHINESE = re.compile(
    "^[零一二两三四五六七八九十][零一二两三四五六七八九十百千]{0,9}(?=万?[个個只本人元岁天次]?$)"
)


def in_figures(text: str) -> str:
    """A text with its English numbers in figures: "two and a half dozen" is "2 and 1/2 dozen"."""
    if not _ANY_NUMBER.search(text.lower()):
        return text
    text = _FRACTION.sub(_fraction, _ONE_OF_A_SCALE.sub("one ", text))
    parts = _SCALED.split(text)
    parts[::2] = (alpha2digit(part, "en", 0) for part in parts[::2])
    return "".join(parts)


def foreign_figures(text: str) -> str:
    """A short text that opens with a number of another language, with that number in figures."""
    if chinese := _CHINESE.match(text):
        total = digit = 0
        for character in chinese[0]:
            if scale := _CHINESE_SCALES.get(character):
                total, digit = total + (digit or 1) * scale, 0
            else:
                digit = digit * 10 + _CHINESE_DIGITS[character]
        return f"{total + digit}{text[chinese.end() :]}"
    # Shorter words, such as "un", are articles too.
    if not 3 <= len(word := text.partition(" ")[0].lower()) <= _LONGEST_WORD or word in _ALSO_ENGLISH:
        return text
    return str(alpha2digit(text, language, 0)) if (language := _counts_in(word)) else text


@lru_cache(maxsize=4096)
def _counts_in(word: str) -> str | None:
    """The language in which a word is a number."""
    return next((each for each in _LANGUAGES if alpha2digit(word, each, 0).isdigit()), None)


def _fraction(said: re.Match[str]) -> str:
    above = "1" if said[1] in (None, "a", "A") else alpha2digit(said[1], "en", 0)
    return f"{above}/{_DIVISORS[(said[2] or 'half').lower()]}" if above.isdigit() else said[0]
