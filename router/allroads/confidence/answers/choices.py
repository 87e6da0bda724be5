"""Reads the options of a multiple-choice question, and recognises answers that name one."""

import re
from collections import Counter
from collections.abc import Hashable

from propcache.api import cached_property

from allroads.confidence.answers.meaning import MAX_ANSWER_CHARS, Meaning, read_meaning, text_key, trim
from allroads.confidence.text.markup import plain

LETTERS = "ABCDEFGHIJ"

_LABEL = r"(?:\*\*)?(?:[Oo]ption )?[(\[（]?([A-Ja-j])(?:\*\*)?(?:[)\]）：、．]|[.:](?!\w\.){})(?:\*\*)?"
_LAYOUTS = (
    re.compile(r"\n[ \t]{0,8}(?:[-*•] )?" + _LABEL.format("| [-–](?= )")),
    re.compile(r"[\s,;:?？：](?<![-+*/=] )" + _LABEL.format("")),
)
_LATEX_LABEL = re.compile(r"(?:\\q?quad ?)?\$?\\(?:text|math)(?:bf|rm)? ?\{ ?(\([A-J]\)) ?\}(?:\\ )?")
_NAMES = (
    r"(?i:(?:the )?(?:(?:correct |answer )?(?:option|choice|letter|answer)"
    r"|opción|opção|вариант|选项|la(?= ))[ _]?)"
)
_LETTER = re.compile(
    rf"""{_NAMES}?(?:[(\["'] ?([A-Ja-j]) ?[)\]"']|([A-J])(?![a-zA-Z0-9'+#^_/=]|-\w|\.\w)|([a-j])(?=\)|$))"""
)
_ANOTHER = re.compile(
    r"""(?:,? (?:and|or|&) |, ?| ?/ ?)(?:[Oo]ption )?\(?([A-J])\)?(?=[,.]|$| and | or | are )"""
)
_AFTER_LETTER = re.compile(r"$|[.:),;]| ?[-—(\"\u2e80-\ud7af]| (?:is|because|since|as|which)\b")
_REJECTED = re.compile(r" is(?:n't| not| wrong| incorrect)")
_MENTION = re.compile(
    r"\b(?i:option|choice) \(?([A-J])\b|(?<![\w)])\(([A-J])\)|\b(?:is|be|choose|pick|select|with|'s):? "
    r"([A-J])(?:[.:),]|$)"
    r"|^(?:(?i:so|thus|hence|therefore),? )?([A-J])(?:\.?$| is (?:the )?(?:correct|right|best))"
)


def choice(letters: str) -> Meaning:
    """Return the meaning of an answer that picks the options with these letters."""
    shown = ", ".join(sorted(set(letters.upper())))
    return Meaning("choice", shown, shown.lower())


def read_options(question: str) -> dict[str, str]:
    """Return each option's text by its letter. Only the last list counts, as earlier ones are examples."""
    text = "\n" + (_LATEX_LABEL.sub(r" \1 ", question) if "\\" in question else question)
    for layout in _LAYOUTS:
        best: list[re.Match[str]] = []
        run: list[re.Match[str]] = []
        for label in layout.finditer(text):
            index = LETTERS.index(label[1].upper())
            if index == 0:
                run = [label]
            elif index == len(run):
                run.append(label)
                best = run
        if best:
            ends = [label.start() for label in best[1:]] + [len(text)]
            return {
                letter: text[label.end() : end]
                .strip()
                .partition("\n")[0]
                .removesuffix(" or")
                .removesuffix("$" * (text.count("$", label.end(), end) == 1))
                for letter, label, end in zip(LETTERS, best, ends, strict=False)
            }
    return {}


class Choices:
    """The options of a question, which are parsed on first use. Empty if it is not multiple choice."""

    def __init__(self, question: str) -> None:
        self._question = question

    @cached_property
    def options(self) -> dict[str, str]:
        return read_options(self._question)

    @cached_property
    def meanings(self) -> dict[str, Meaning]:
        read = {letter: read_meaning(text) for letter, text in self.options.items()}
        return {letter: meaning for letter, meaning in read.items() if meaning}

    @cached_property
    def _by_text(self) -> dict[Hashable, str]:
        return {text_key(trim(plain(text))): letter for letter, text in self.options.items()}

    @cached_property
    def _letters(self) -> dict[Hashable, str]:
        """Each option's letter, by the key of its text and by that of its meaning if that is unique."""
        counts = Counter(meaning.key for meaning in self.meanings.values())
        by_meaning = {each.key: letter for letter, each in self.meanings.items() if counts[each.key] == 1}
        return by_meaning | self._by_text

    def by_letter(self, text: str) -> Meaning | None:
        """Return the options whose letters start a plain text: "(B)", "B. Paris" or "A and C"."""
        found = _LETTER.match(text)
        if not found:
            return None
        letters, end = found[1] or found[2] or found[3], found.end()
        if end == len(text):
            return choice(letters) if not found[3] or letters.upper() in self.options else None
        # An option's own text may start like a letter: "A, B and C", "B cells", "I and II".
        if found[2] and (own := self._by_text.get(text_key(trim(text)))):
            return choice(own)
        while another := _ANOTHER.match(text, end):
            letters, end = letters + another[1], another.end()
        if _REJECTED.match(text, end):
            return None
        if _AFTER_LETTER.match(text, end):
            initial = found[2] and text[end : end + 2] == ". " and not self.options and found.start(2) == 0
            return None if initial and re.match(r"[A-Z]\.|[a-z]", text[end + 2 :]) else choice(letters)
        if letters.upper() not in self.options:
            return choice(letters) if found[1] and letters.isupper() and text[end] == " " else None
        repeats = text_key(text[end:]).startswith(text_key(trim(plain(self.options[letters.upper()]))))
        return choice(letters) if found[1] or repeats or letters not in "AI" else None

    def by_content(self, text: str, meaning: Meaning) -> Meaning | None:
        """Return the option that says the same as this answer, if exactly one does."""
        if not self.options:
            return None
        # Parsing every option is slow. An answer in words can only match an option's text, so it is spared
        # that.
        is_words = meaning.kind == "text" and len(meaning.shown) <= MAX_ANSWER_CHARS
        if letter := self._by_text.get(text_key(text)) or (self._by_text if is_words else self._letters).get(
            meaning.key
        ):
            return choice(letter)
        if not meaning.quantity:
            return None
        matching = [
            letter
            for letter, option in self.meanings.items()
            if option.quantity and option.quantity.matches(meaning.quantity, percent_asked=True)
        ]
        return choice(matching[0]) if len(matching) == 1 else None

    def mentioned(self, sentence: str) -> Meaning | None:
        """Return the one option that a plain sentence names, by its letter or else by its text."""
        letters = {found[found.lastindex or 0] for found in _MENTION.finditer(sentence)} & self.options.keys()
        if not letters:
            words = f" {text_key(sentence)} "
            texts = (each.key for each in self.meanings.values() if each.key in self._letters)
            named = {key for key in texts if isinstance(key, str) and f" {key} " in words}
            longest = [key for key in named if len(key) > 1 and sum(key in other for other in named) == 1]
            letters = {self._letters[key] for key in longest}
        return choice(letters.pop()) if len(letters) == 1 else None
