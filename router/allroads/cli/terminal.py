"""Models' text, made safe for a terminal."""

import sys


def plain(text: str) -> str:
    """Without control characters, which a terminal would obey, and with only what it can encode."""
    encoding = sys.stdout.encoding or "utf-8"
    visible = "".join(char if char.isprintable() or char in "\n\t" else " " for char in text)
    return visible.encode(encoding, "replace").decode(encoding)
