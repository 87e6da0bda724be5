"""Splits text into sentences."""

import re

# The pattern starts with a set of characters and looks behind only afterwards, which is several times faster.
_END = re.compile(
    r"""[.!?。！？।\n] (?:
        (?<![.!?])  # This is a line break, or the full stop of a script that puts no space after it.
      | (?=[*"”')$]{0,3}\s)
        (?<!\b(?:Mr|Ms|Dr|St|vs)\.) (?<!Mrs\.) (?<!approx\.) (?<!\b[ei]\.[ge]\.) (?<![A-Z]\.[A-Z]\.) (?<!\\!)
        (?:
            (?<!\b[A-Z]\.) (?<!\.[a-z]\.) (?<!\b(?:Mt|Rs|sq)\.)
            (?<!\b(?:Jan|Feb|Mar|Apr|Aug|Sep|Oct|Nov|Dec)\.) [*"”]{0,3} (?=\s)
          | (?P<weak> (?:["”')$]|\*\*)? (?=\ ))
        )
    )""",
    re.VERBOSE,
)


def sentence_ends(text: str, *, weak: bool = False) -> list[int]:
    """Return the position just after each sentence.

    `weak` adds the full stops that may or may not end a sentence: those after a single capital letter or a
    word such as "p.m.", and those inside a closing bracket or formula.
    """
    ends, position = [], 0
    while end := _END.search(text, position):
        position = end.end()
        if weak or not end.lastgroup:
            ends.append(position)
    return ends


def sentences(text: str) -> list[str]:
    """Return the sentences that hold a letter or a digit. A line break always ends a sentence."""
    parts = []
    for line in map(str.strip, text.split("\n")):
        start = 0
        for end in sentence_ends(line):
            parts.append(line[start:end].strip())
            start = end
        parts.append(line[start:].lstrip())
    return [part for part in parts if part[:1].isalnum() or any(map(str.isalnum, part))]
