"""Numbers as people spell them."""

import re

_VALUE = re.compile(r"[0-9]+(?:,[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?")


def values(text: str) -> frozenset[str]:
    """The numbers in a step, in one spelling each: "1,200.0" is "1200"."""
    return frozenset([found if found.isdigit() else _plain(found) for found in _VALUE.findall(text)])


def _plain(number: str) -> str:
    number = number.replace(",", "")
    return number.rstrip("0").rstrip(".") if "." in number else number
