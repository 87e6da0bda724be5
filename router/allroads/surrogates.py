"""Halves of emoji, which a Python string or an escape can hold and UTF-8 cannot."""


def mend(text: str) -> str:
    """With each lone half as U+FFFD. For text that enters by another way than `wire.loads`."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
