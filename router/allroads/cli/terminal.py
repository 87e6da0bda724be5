"""Users' and models' text, made safe for a terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def plain(text: str) -> str:
    """Without control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() or char in "\n\t" else " " for char in text)


def escaped(text: str) -> str:
    """With control characters as JSON spells them, so that JSON keeps its meaning."""
    return _CONTROL.sub(lambda control: f"\\u{ord(control[0]):04x}", text)
