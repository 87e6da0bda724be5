"""Parses dates and times of day."""

import re
from datetime import date

_MONTH_NAMES = (
    "january jan enero janvier januar janeiro gennaio января",
    "february feb febrero février februar fevereiro febbraio февраля",
    "march mar marzo mars märz março марта",
    "april apr abril avril aprile апреля",
    "may mayo mai maio maggio мая",
    "june jun junio juin juni junho giugno июня",
    "july jul julio juillet juli julho luglio июля",
    "august aug agosto août августа",
    "september sep sept septiembre septembre setembro settembre сентября",
    "october oct octubre octobre oktober outubro ottobre октября",
    "november nov noviembre novembre novembro ноября",
    "december dec diciembre décembre dezember dezembro dicembre декабря",
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\b\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|\.)?"
_YEAR = r"(?P<year>\d{4})"
_LAYOUTS = (
    rf"{_YEAR} ?[-/.年년] ?(?P<month>\d\d?) ?[-/.月월] ?(?P<day>\d\d?) ?[日일]?",
    rf"(?P<month>\d\d?)(?P<mark>[-/.])(?P<day>\d\d?)(?P=mark){_YEAR}",
    rf"{_MONTH} (?:the )?{_DAY}(?:,? {_YEAR})?",
    rf"{_DAY}[ -](?:of |de )?{_MONTH}(?:,?[ -](?:de )?{_YEAR})?",
    rf"{_MONTH},? (?:of |de )?{_YEAR}",
)
_DATES = [re.compile(layout) for layout in _LAYOUTS]
_LEAD = re.compile(r"(?:on |in )?(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day,? )?(?:the |le |el |am )?")
_CLOCK = re.compile(r"(?:at )?(\d\d?)(?:[:.]([0-5]\d))?(?::00)? ?(?:([ap])\.?m\.?|o'clock)|(\d\d):([0-5]\d)")
_MENTION = re.compile(
    rf"(?<![\w/.-])(?:{re.sub(r'[(][?]P<[a-z]+>', '(?:', '|'.join(_LAYOUTS)).replace('(?P=mark)', '[-/.]')}"
    r"|\d\d?(?::\d\d)? ?[ap]\.?m\b|\d\d?:\d\d)(?![\d/])",
    re.IGNORECASE,
)
_DAY_FIRST = re.compile(r"\bDD?[-/.]MM?\b|(?<![\d/])(?:1[3-9]|2\d|3[01])/\d\d?/\d{4}", re.IGNORECASE)


def puts_day_first(question: str) -> bool:
    """Return whether a question writes or asks for dates with the day before the month."""
    return bool(_DAY_FIRST.search(question))


def read_date(text: str, *, day_first: bool) -> str | None:
    """Return a date in ISO order, or a time on the 24-hour clock. None if the text is neither.

    03/04/2021 is in March unless `day_first` is set.
    """
    text = text.lower()
    if clock := _CLOCK.fullmatch(text):
        hour = int(clock[1] or clock[4])
        if clock[3] and hour <= 12:
            hour = hour % 12 + 12 * (clock[3] == "p")
        return f"{hour:02}:{clock[2] or clock[5] or '00'}" if hour < 24 else None
    lead = _LEAD.match(text)
    found = next(filter(None, (layout.fullmatch(text, lead.end() if lead else 0) for layout in _DATES)), None)
    if not found:
        return None
    parts = found.groupdict()
    month, day = _MONTHS.get(parts["month"]) or int(parts["month"]), int(parts.get("day", 1))
    if "mark" in parts and day <= 12 and (day_first or month > 12 or parts["mark"] == "."):
        month, day = day, month
    try:
        moment = date(int(parts["year"] or 2000), month, day)
    except ValueError:
        return None
    name = _MONTH_NAMES[month - 1].split()[0].title()
    if "day" not in parts:
        return f"{name} {parts['year']}"
    return moment.isoformat() if parts["year"] else f"{name} {day}"


def mentioned_dates(sentence: str) -> list[str]:
    """Return the parts of a sentence that look like dates or times."""
    return _MENTION.findall(sentence)
