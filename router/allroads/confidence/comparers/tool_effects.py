"""What a tool's name and description say about its effects."""

import re
from itertools import pairwise

_LOOKS_UP = frozenset(("get", "search", "find", "lookup", "retrieve", "fetch", "calculate", "compute"))
_READS = _LOOKS_UP | frozenset(
    """list look read calc estimate predict forecast convert count describe show view check compare analyze
    analyse determine identify solve grep glob ls provide return""".split()  # noqa: SIM905
)
"""Most of these are nouns too, so they count only as the first word."""
_CHANGES = frozenset(
    """create add insert write save store update patch edit modify set replace delete remove drop clear erase
    purge move copy rename send post publish book buy sell pay transfer cancel backup restore run execute
    start stop restart deploy install lock unlock mark claim reserve pop increment upload commit push merge
    checkout""".split()  # noqa: SIM905
)
_UPDATES = frozenset(("update", "patch", "edit", "modify", "set", "change", "configure"))
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# These only start like a verb that reads.
_FALSE_FRIEND = re.compile(r"(?:check|return|list)[\W_]?(?:in|out|item|order|product)\b", re.IGNORECASE)
_DESCRIPTION_CHARS = 200


def only_reads(name: str, description: str) -> bool:
    """Whether there is evidence that calling a tool changes nothing. Without it, a tool is taken to act."""
    named = _words(re.split(r"\.|__", name)[-1])
    described = _words(description[:_DESCRIPTION_CHARS].partition(". ")[0])
    opening = {*named[:1], *described[:1]}
    further_verbs = {word for before, word in pairwise(described) if before in ("and", "or", "then")}
    return (
        not (_READS.isdisjoint(opening) and _LOOKS_UP.isdisjoint(named))
        and _CHANGES.isdisjoint({*named, *opening, *further_verbs})
        and not _FALSE_FRIEND.match(name)
    )


def names_an_action(name: str) -> bool:
    return not _CHANGES.isdisjoint(_words(name))


def updates(name: str) -> bool:
    """Whether a tool changes part of a record, so that an argument which is left out stays as it was."""
    return not _UPDATES.isdisjoint(_words(name))


def _words(text: str) -> list[str]:
    """The words of a name or a sentence, with "gets" as "get"."""
    words = (word.lower() for word in _WORD.findall(text))
    return [word.removesuffix("s") if word.removesuffix("s") in _READS | _CHANGES else word for word in words]
