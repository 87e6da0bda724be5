"""Numbers written out: English in full, Chinese numerals, and the small numbers of some other languages."""

import re
from fractions import Fraction

SCALES = {
    "dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7,
    "billion": 10**9, "trillion": 10**12, "mil": 10**3, "millones": 10**6, "millionen": 10**6,
    "milliard": 10**9, "milliarden": 10**9, "тысяч": 10**3, "млн": 10**6, "千": 10**3, "万": 10**4,
    "萬": 10**4, "亿": 10**8, "億": 10**8,
}  # fmt: skip


def _counted(words: str, start: int, step: int = 1) -> dict[str, int]:
    return {word: start + index * step for index, word in enumerate(words.split()) if word != "-"}


_SMALL = _counted(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen",
    0,
) | _counted("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10)
_PARTS = {"quarter": 4, "halve": 2, "hundredth": 100, "thousandth": 1000} | _counted(
    "half third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth", 2
)
_ORDINALS = _counted("first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth", 1)
_ORDINAL = re.compile(r"(?:the )?(?:([a-z]+ty)[ -])?([a-z]+)(?: place)?")
# A dash leaves out a word that means something else in English, such as "once" or "elf".
_FOREIGN = (
    _counted("cero uno dos tres cuatro cinco seis siete ocho nueve diez - doce trece catorce quince", 0)
    | _counted("dieciséis diecisiete dieciocho diecinueve veinte", 16)
    | _counted("zéro - deux trois quatre cinq - sept huit neuf dix onze douze treize quatorze quinze", 0)
    | _counted("dix-sept dix-huit dix-neuf vingt", 17)
    | _counted("eins zwei drei vier fünf sechs sieben acht neun zehn - zwölf dreizehn vierzehn fünfzehn", 1)
    | _counted("sechzehn siebzehn achtzehn neunzehn zwanzig", 16)
    | _counted("ноль один два три четыре пять шесть семь восемь девять десять", 0)
)
_CHINESE_DIGITS = _counted("零 一 二 三 四 五 六 七 八 九", 0) | {"两": 2}
_CHINESE_SCALES = {"十": 10, "百": 100, "千": 1000, "万": 10**4}
_CHINESE = re.compile(
    "[零一二两三四五六七八九十][零一二两三四五六七八九十百千万]{0,15}(?=[个個只本人元岁天次]?$)"
)
_WORD = re.compile(r"[ -]?([^\W\d_]+)")

NUMBER_WORD = "|".join(_SMALL)
"""A pattern for the first word of an English number."""


def read_words(text: str) -> tuple[Fraction, str] | None:
    """The number in words that a text starts with, and the text after it."""
    if (lowered := text.lower()) in _FOREIGN:
        return Fraction(_FOREIGN[lowered]), ""
    if (ordinal := _ORDINAL.fullmatch(lowered)) and ordinal[2] in _ORDINALS:
        return Fraction(_SMALL.get(ordinal[1], 0) + _ORDINALS[ordinal[2]]), ""
    if chinese := _CHINESE.match(text):
        return _read_chinese(chinese[0]), text[chinese.end() :]
    words: list[str] = []
    ends = [0]
    while word := _WORD.match(text, ends[-1]):
        words.append(word[1].lower())
        ends.append(word.end())
        if words[0] not in _SMALL and words[0] not in ("a", "half"):
            return None
    value, used = _read_english([*words, "", ""])
    return (value, text[ends[used] :]) if used else None


def _read_english(words: list[str]) -> tuple[Fraction, int]:
    if words[0] == "half":
        if words[1] == "a" and words[2] in SCALES:
            return Fraction(SCALES[words[2]], 2), 3
        return Fraction(1, 2), 1 + (words[1] in ("a", "an"))
    if words[0] == "a" and words[1] not in SCALES and words[1] not in _PARTS:
        return Fraction(0), 0
    whole, used = _read_whole(["one", *words[1:]] if words[0] == "a" else words)
    value = Fraction(whole)
    if not used:
        return value, 0
    if part := _PARTS.get(words[used].removesuffix("s")):
        return value / part, used + 1
    if words[used] == "point":
        place = Fraction(1)
        while _SMALL.get(words[used + 1], 10) < 10:
            used, place = used + 1, place / 10
            value += _SMALL[words[used]] * place
        used += 1
    elif words[used] == "and" and (part := _PARTS.get(words[used + 2].removesuffix("s"))):
        value, used = value + Fraction(_SMALL.get(words[used + 1], 1), part), used + 3
    return (value * SCALES[words[used]], used + 1) if words[used] in SCALES else (value, used)


def _read_whole(words: list[str]) -> tuple[int, int]:
    total = current = used = 0
    room = 100
    for index, word in enumerate(words):
        if _SMALL.get(word, room) < room:
            current += _SMALL[word]
            room = 10 if _SMALL[word] >= 20 else 0
        elif word in SCALES and current:
            current, room = current * SCALES[word], 100
            if SCALES[word] > 100:
                total, current = total + current, 0
        elif word == "and" and index and words[index - 1] in SCALES:
            continue
        else:
            break
        used = index + 1
    return total + current, used


def _read_chinese(text: str) -> Fraction:
    total = digit = 0
    for character in text:
        if character in _CHINESE_DIGITS:
            digit = digit * 10 + _CHINESE_DIGITS[character]
        elif character == "万":
            total, digit = (total + digit) * _CHINESE_SCALES[character], 0
        else:
            total, digit = total + (digit or 1) * _CHINESE_SCALES[character], 0
    return Fraction(total + digit)
