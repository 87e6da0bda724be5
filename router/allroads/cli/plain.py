"""Models' text on a terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """Without control characters, with which a reply could redraw the screen."""
    return _CONTROL.sub("", text)
