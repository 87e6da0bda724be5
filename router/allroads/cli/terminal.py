"""Models' text, made safe for a terminal."""


def plain(text: str) -> str:
    """Without control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() or char in "\n\t" else " " for char in text)
