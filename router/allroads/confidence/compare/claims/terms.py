"""Reads a text into the terms that carry its claims, leaving out filler, citations and courtesies."""

import re
from collections import Counter
from typing import NamedTuple

from propcache.api import cached_property

from allroads.confidence.answers.meaning import is_identifier
from allroads.confidence.text import lexicon
from allroads.confidence.text.markup import normalise_characters
from allroads.confidence.text.numbers import foreign_number_to_figures, number_words_to_figures
from allroads.confidence.text.quantities import read_quantity
from allroads.confidence.text.sentences import sentence_ends
from allroads.confidence.text.words import UNSPACED, TermKind, expand_negations, stem, term_of
from allroads.confidence.work_limit import spend

_TOKEN = re.compile(rf"`[^`\n]{{1,300}}`|[{UNSPACED}]|[^\s`{UNSPACED}]+")
_EDGES = "\"'*_#.,;:!?¡¿()[]{}|•—"
_CLAUSE_END = re.compile(r" (?<=[,;:)] )| (?=\(|[-—] |(?:but|while|whereas|although|and|then) )|—")
_CITATION = re.compile(
    r" ?[\[【(](?:(?<=[\]】 .][\[【])(?<![=:,+] .)(?<! (?:is|be|to) .)"
    r"(?<!(?: are|urns|ints|puts|ment|urce|sage|ndex) .)\^?"
    r"|(?i:source|doc|document|passage|ref|quelle|fuente)s?[ :_#]{0,3})\d{1,2}(?:†[^】]{0,40})?[\]】)]"
)
_NAMES_A_SOURCE = re.compile(r"\((?i:source|doc|passage|ref|quelle|fuente)")
_CONTRACTION = re.compile(r"(?i)'(?:ll|re|m|d|ve|s)\b")
_EXPANDED = {"'ll": " will", "'re": " are", "'m": " am", "'d": " would", "'ve": " 've", "'s": " 's"}
_PASSIVE = re.compile(r"\b(?:is|are|was|were|been?) \w+ by ")
_FIGURE = re.compile(r"-?[$€£¥₹]?-?\.?\d")
_RUNS_ON = re.compile(rf"[-:./^+*=_]?[^\W{UNSPACED}]")
_STATES_A_FACT = re.compile(
    r"(?i:^\W*(?:the|an?|we|i|you|he|she|it|they|there|this|our|your|its)\b)|\b(?:is|are|was|were|has|will)\b"
)
_UNITS_PER_WORD = 20
_QUANTITY_CHARS = 60
_ENGLISH = frozenset(
    ("the", "is", "are", "of", "you", "your", "and", "for", "it", "with", "can", "to", "has")
)
COPULA = "is"
_COPULAS = ("is", "are")


class Term(NamedTuple):
    """One word, name or quantity of a text."""

    key: str
    """The same for every form of a word, and for every way of writing an amount."""
    kind: TermKind
    clause: int
    """The number of the clause that it is in."""
    role: str
    """The preposition before it, or `COPULA` after "is" or "are", or else ""."""


class Claims:
    """The terms of a text, in order."""

    def __init__(self, text: str) -> None:
        self.terms: list[Term] = []
        self.sides: dict[tuple[str, str], None] = {}
        """The sides of `lexicon.CONTRASTS` that it takes, such as past or future, in order."""
        self.names: dict[str, str] = {}
        """How each name is spelled, since "Roberts" and "Robert" have one key."""
        text = without_citations(normalise_characters(text)).replace("**", " ** ")
        self.is_english = not _ENGLISH.isdisjoint(text[:400].lower().split())
        self.is_sequence = False
        """Whether the order of its clauses may count, because it is not clearly a list of facts."""
        self._clause = 0
        start = 0
        for end in [*sentence_ends(text), len(text)]:
            self._add_sentence_terms(text[start:end])
            start = end

    @cached_property
    def counts(self) -> Counter[str]:
        """How often each key occurs."""
        return Counter(term.key for term in self.terms)

    @cached_property
    def kinds(self) -> dict[str, TermKind]:
        """The kind of each key. A word that is a name anywhere is also one at the start of a sentence."""
        return {term.key: term.kind for term in self.terms} | dict.fromkeys(self.names, TermKind.NAME)

    @classmethod
    def from_terms(cls, terms: list[Term], like: "Claims") -> "Claims":
        """Return the claims that consist of these terms, which were selected from `like`."""
        claims = cls("")
        claims.terms, claims.sides, claims.is_english = terms, like.sides, like.is_english
        claims.names = {key: name for key, name in like.names.items() if key in claims.counts}
        return claims

    def _add_sentence_terms(self, sentence: str) -> None:
        """Add the terms of a sentence, without its courtesies, and note whether it lists steps."""
        courtesy, first = None, len(self.terms)
        for place, clause in enumerate(_CLAUSE_END.split(sentence)):
            before, clause = len(self.terms), clause.strip(" \n*")
            self._read_clause(clause, opens=not place)
            courtesy = (
                courtesy
                if courtesy and courtesy["closing"]
                else lexicon.COURTESY.match(clause.lower().rstrip(".,!?"))
            )
            if courtesy and all(
                term.kind in (TermKind.WORD, TermKind.QUALIFIER) for term in self.terms[before:]
            ):
                del self.terms[before:]
        if not self.is_sequence and (said := self.terms[first:]):
            # "Red, green and blue" has one term in each clause. It is a list of things, not of steps.
            is_list = not first and len({term.clause for term in said}) == len(said)
            self.is_sequence = not (is_list or _STATES_A_FACT.search(sentence))

    def _read_clause(self, clause: str, *, opens: bool) -> None:
        """Add the terms of one clause.

        `opens` says that it starts a sentence, where a capital marks no name.
        """
        clause = expand_negations(clause)
        if "'" in clause:
            clause = _CONTRACTION.sub(lambda found: _EXPANDED[found[0].lower()], clause)
        clause = number_words_to_figures(clause)
        self._clause += 1
        role, position, first = "", 0, len(self.terms)
        while token := _TOKEN.search(clause, position):
            spend(_UNITS_PER_WORD)
            word, position = token[0], token.end()
            word = word if word in ("!=", "'s", "'ve", "*") else word.strip(_EDGES) or ""
            if (word.isalpha() and (word.islower() or not is_identifier(word))) or word[:1] == "'":
                # An "A" that ends its clause is a name, such as an option's letter, and not an article.
                role = self._add_word(word, role, opens and (word != "A" or position < len(clause)))
                opens = False
            elif _FIGURE.match(word):
                start = clause.find(word, token.start())
                start -= clause[start - 1 : start] == "."
                position = max(
                    position, start + self._add_figure(word, clause[start : start + _QUANTITY_CHARS], role)
                )
                role, opens = "", False
            elif (parts := word.split("-"))[1:] and all(map(str.isalpha, parts)):
                for part in parts:
                    role = self._add_word(part, role, opens)
                opens = False
            elif word and not (opens and word in "->"):
                self.terms.append(Term(word.strip("`"), TermKind.NAME, self._clause, role))
        if " by " in clause and _PASSIVE.search(clause):
            self.terms[first:] = _in_active_voice(self.terms[first:])

    def _add_word(self, word: str, role: str, opens: bool) -> str:
        """Add a word, unless it is filler or a preposition. Return the role of the next term."""
        lowered = word.lower()
        if lowered in lexicon.SEQUENCE_WORDS:
            self.is_sequence = True
        is_name = word != lowered and word != "I" and (not opens or (len(word) > 1 and word.isupper()))
        is_name |= word == "Will"
        if is_name and lowered not in lexicon.NEGATIONS and lowered != "the":
            self.names[key := stem(lowered)] = lowered
            self.terms.append(Term(key, TermKind.NAME, self._clause, role))
            return ""
        if lowered in _COPULAS:
            return role or COPULA
        if side := lexicon.CONTRASTS.get(lowered):
            self.sides.setdefault(side)
        if side or lowered in lexicon.CLAIM_FILLER:
            return role
        if preposition := lexicon.ROLES.get(lowered):
            return preposition
        key, kind = term_of(lowered)
        if (
            kind == TermKind.WORD
            and not self.is_english
            and (figures := foreign_number_to_figures(lowered)).isdecimal()
        ):
            key, kind = f"{figures} ", TermKind.NUMBER
        self.terms.append(Term(key, kind, self._clause, role))
        return ""

    def _add_figure(self, word: str, text: str, role: str) -> int:
        """Add the quantity that starts `text`. Return how many characters it took."""
        found = read_quantity(text)
        # A time, a range, a version or a number with an unknown suffix is kept as it is written.
        if not found or (_RUNS_ON.match(found[1]) and len(text) - len(found[1]) < len(word)):
            self.terms.append(Term(word.lower(), TermKind.NUMBER, self._clause, role))
            return 0
        (value, unit), taken = (found[0].value, found[0].unit), len(text) - len(found[1])
        key = f"{value * unit.size} {unit.dimension}" if unit else f"{value} "
        self.terms.append(Term(key, TermKind.NUMBER, self._clause, role))
        if rest := word[taken:].strip(_EDGES):
            self.terms.append(Term(rest, TermKind.NAME, self._clause, ""))
        return taken


def _in_active_voice(terms: list[Term]) -> list[Term]:
    """Reorder the terms of "Ben was paid by Ana" to those of "Ana paid Ben"."""
    agent = next((place for place, term in enumerate(terms) if term.role == "by"), 0)
    if agent < 2 or terms[agent].kind == TermKind.NUMBER:
        return terms
    end = next((place for place in range(agent + 1, len(terms)) if terms[place].role), len(terms))
    return [*terms[agent:end], terms[agent - 1], *terms[: agent - 1], *terms[end:]]


def without_citations(text: str) -> str:
    """Remove references to sources, such as "[2]" or "(Source 1)"."""
    return _CITATION.sub("", text) if "]" in text or "】" in text or _NAMES_A_SOURCE.search(text) else text


def cited_sources(text: str) -> set[str]:
    """Return the numbers of the sources that a text cites."""
    return {number for cited in _CITATION.findall(text) for number in re.findall(r"\d+", cited)[:1]}
