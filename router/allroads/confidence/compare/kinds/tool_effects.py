"""Guesses from a tool's name and description whether calling it changes anything."""

import re
from itertools import pairwise

_READS = frozenset(
    """get list search find lookup read retrieve fetch calculate estimate predict forecast count describe
    compare""".split()  # noqa: SIM905
)
"""The verbs that may open the name of a tool that only reads."""
_DESCRIBES_READING = _READS | {"look", "compute", "determine", "return", "provide"}
_CHANGES = frozenset(
    """create add insert write save store update patch edit modify set replace delete remove drop clear erase
    purge move copy rename send post publish book buy sell pay transfer cancel backup restore run execute
    start stop restart deploy install lock unlock mark claim reserve pop increment upload commit push merge
    checkout allow deny""".split()  # noqa: SIM905
)
_UPDATES = frozenset(("update", "patch", "edit", "modify", "set", "save", "upsert", "change", "configure"))
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DESCRIPTION_CHARS = 200


def only_reads(name: str, description: str) -> bool:
    """Return whether there is evidence that a tool changes nothing. Without evidence, it is assumed to."""
    named = _name_words(re.split(r"\.|__", name)[-1])
    described = _name_words(description[:_DESCRIPTION_CHARS].partition(". ")[0])
    further_verbs = [word for before, word in pairwise(described) if before in ("and", "or", "then")]
    if {"and", "or", "next", "replace", "delete", "remove", "lock"} & {*named} or _CHANGES & {
        *described[:1],
        *further_verbs,
    }:
        return False
    is_described_so = _DESCRIBES_READING & {*described[:1]} and _CHANGES.isdisjoint(named)
    return bool(_READS & {*named[:1]} or is_described_so)


def names_an_action(name: str) -> bool:
    """Return whether a name has a verb that changes something, as `delete_file` does."""
    return not _CHANGES.isdisjoint(_name_words(name))


def updates(name: str) -> bool:
    """Return whether a tool changes part of a record, so that an omitted argument keeps its old value."""
    return not _UPDATES.isdisjoint(_name_words(name))


def _name_words(text: str) -> list[str]:
    """Split a name or a sentence into lower-case words, with "gets" as "get"."""
    words = (word.lower() for word in _WORD.findall(text))
    return [re.sub(r"(?<=ch)es$|(?<!s)s$", "", word) for word in words]
