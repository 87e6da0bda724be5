"""Finds contradictions between two texts that need not say the same, such as two explanations.

Two replies can reach one answer by different working, so most differences are allowed. How hard this looks
depends on the length of the texts:

- A brief text is taken to mean everything that it says, so all of its clauses are compared.
- A long argument considers both sides of a point, so only its advice and its flat denials are compared.

This runs for every pair of replies that agree. So it reads only the words of a clause, which is quicker than
`Claims`, and it reads a sentence only once cheaper tests show that the sentence may matter.
"""

import re
from collections.abc import Callable, Container, Set
from itertools import chain
from typing import NamedTuple

from propcache.api import cached_property

from allroads.confidence.answers.question import Question
from allroads.confidence.compare.claims.terms import COPULA
from allroads.confidence.text import lexicon
from allroads.confidence.text.numbers import DIGITS, numbers_in
from allroads.confidence.text.sentences import sentences
from allroads.confidence.text.steps import clip
from allroads.confidence.text.words import (
    LETTER_WORD,
    TermKind,
    expand_negations,
    letter_words,
    stems,
    term_of,
)
from allroads.confidence.work_limit import spend

_CLAUSE_END = re.compile(r"[,;:](?= )|\(|\)| (?:but|while|whereas|although|and|because|since|so|which) ")
_WORD = re.compile(rf"{LETTER_WORD.pattern}|{DIGITS.pattern}")
_OPERATION = re.compile(r"[+*×÷/](?:(?<=\d.)|(?<=\d .)) ?\d")
_WORKING_LABEL = re.compile(r"\b(?:reason(?:ing)?|explanation|thought|rationale)\W{0,3}:", re.IGNORECASE)
_COMMAND = re.compile(
    r"\W*(?:please|always|never|do not|don['’]t|avoid|warning|caution|important|make sure|be sure"
    r"|(?:take|keep|store|run|give|call|use|inject|apply|swallow|mix|put|send) (?:it|them|this|these))\b"
)
_ADVICE = re.compile(
    r"\byou (?:can|may|must|should)"
    r"|\b(?:is|are|not|['’]s|n['’]t) (?:\w+ly )?(?:(?:un)?safe|dangerous|harm\w+)\b"
)
_PLAN = re.compile(
    r"\W*(?:i|let['’]s|let (?:me|us|\w)|we|first|next|now|then|here|step|to"
    r"|(?:this|the) (?:\w+ )?(?:query|code|function|script|command|statement|program|solution)"
    r"|this (?!is|has)(?:\w+s|will)"
    r"|(?:add|subtract|multipl|divid|count|calculat|comput|find"
    r"|solv|sum|think|work|check|convert|simplif|substitut)(?:e|y|ing|ying)?"
    r"(?=\W*$|,| (?:the|th[eo]se|them|this|it|up|out|all|both|each|by|for|step|gives|\W?\d)))\b"
)
_HYPOTHETICAL = frozenset(
    """if whether suppose assume assumes assuming assumption option options choice choices argue argues
    argument premise premises conclusion""".split()  # noqa: SIM905
)
_DENIALS = frozenset(lexicon.DENIALS)
_FIXED_KEYS = (
    dict.fromkeys([*lexicon.CLAIM_FILLER, *lexicon.ROLES, *lexicon.CONTRASTS], "")
    | dict.fromkeys(("is", "are", "was", "were", "s"), COPULA)
    # A denial maps to the key of the word that it denies: "unsafe" to that of "safe", and "not" to "".
    | {word: denied and term_of(denied)[0] for word, denied in lexicon.DENIALS.items()}
)
_MAX_SENTENCES = 200
_STEM_CHARS = 4
_BRIEF_SENTENCES = 4
_MIN_WORDS = 3
_LONGEST_ENDING = 2


class _Clause(NamedTuple):
    text: str
    words: tuple[str, ...]
    """The keys of its words in order, with any copula, and without filler or negations."""
    terms: frozenset[str]
    """The same keys, without the copula."""
    is_denied: bool
    is_advice: bool
    is_tentative: bool
    """Its sentence plans or describes the work, or is hypothetical, and so claims little."""


class _WordKeys(dict[str, str]):
    """Maps a word in lower case to the key by which it is compared, or to "" if it does not count."""

    def __missing__(self, word: str) -> str:
        if len(word) == 1 and word.islower():
            key = ""
        else:
            key = min(numbers_in(word), default=word) if word[0].isdigit() else term_of(word)[0]
        self[word] = key
        return key


class _ClauseReader:
    """Splits sentences into clauses. Samples repeat each other, so it remembers each sentence and word."""

    def __init__(self) -> None:
        self.key_of = _WordKeys(_FIXED_KEYS).__getitem__
        self._clauses: dict[str, list[_Clause]] = {}

    def clauses_of(self, sentence: str) -> list[_Clause]:
        """Return the clauses of a sentence. A calculation, a courtesy or a word or two has none."""
        if sentence not in self._clauses:
            is_calculation = "=" in sentence or "\\" in sentence or _OPERATION.search(sentence)
            self._clauses[sentence] = [] if is_calculation else self._split_into_clauses(sentence)
        return self._clauses[sentence]

    def _split_into_clauses(self, sentence: str) -> list[_Clause]:
        lowered = sentence.lower()
        split = _words_and_numbers if DIGITS.search(sentence) else letter_words
        all_words = split(lowered)
        if len(all_words) < _MIN_WORDS or lexicon.COURTESY.match(lowered.strip(" *.,!?")):
            return []
        is_advice = _gives_advice(lowered)
        is_tentative = not is_advice and bool(_PLAN.match(lowered) or not _HYPOTHETICAL.isdisjoint(all_words))
        found = []
        for clause in _CLAUSE_END.split(expand_negations(sentence)):
            written = split(clause)
            words = tuple(filter(None, map(self.key_of, written)))
            if terms := frozenset(words) - {COPULA}:
                is_denied = sum(map(_DENIALS.__contains__, written)) % 2 == 1
                found.append(_Clause(clause, words, terms, is_denied, is_advice, is_tentative))
        return found


class _SplitText:
    """A text as sentences, each of which is split into clauses only when they are needed."""

    def __init__(self, text: str, reader: _ClauseReader, *, has_options: bool) -> None:
        self.sentences = {each: each.lower() for each in sentences(clip(text))[-_MAX_SENTENCES:]}
        """Each sentence, with its lower case."""
        self.clauses_of, self.key_of = reader.clauses_of, reader.key_of
        self._keys: dict[str, set[str]] = {}
        # A reply to a multiple-choice question never counts as short, since it discusses wrong options too.
        self._is_short = len(self.sentences) <= _BRIEF_SENTENCES and not has_options

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(term for clause in self.clauses() for term in clause.terms)

    @cached_property
    def advice(self) -> list[tuple[str, _Clause]]:
        """The clauses that give advice, each with its sentence."""
        advising = [each for each, lowered in self.sentences.items() if _gives_advice(lowered)]
        return [(each, clause) for each in advising for clause in self.clauses_of(each)]

    @cached_property
    def denials(self) -> list[tuple[str, _Clause, set[str]]]:
        """The clauses that flatly deny something, each with its sentence and its terms other than numbers."""
        return [
            (each, clause, {term for term in clause.terms if not term[0].isdigit()})
            for each, words in self._words_by_sentence.items()
            if not _DENIALS.isdisjoint(words) and _HYPOTHETICAL.isdisjoint(words)
            for clause in self.clauses_of(each)
            if clause.is_denied and len(clause.terms) > 1 and not (clause.is_tentative or clause.is_advice)
        ]

    @cached_property
    def vocabulary(self) -> set[str]:
        """Every term other than a number that its clauses can hold, found without reading the clauses."""
        return set(map(self.key_of, chain.from_iterable(self._words_by_sentence.values())))

    def clauses(self, *, besides: Container[str] = ()) -> list[_Clause]:
        """Return the clauses of all its sentences, except for the sentences in `besides`."""
        spend(len(self.sentences))
        return [clause for each in self.sentences if each not in besides for clause in self.clauses_of(each)]

    def clauses_like(self, clause: _Clause, terms: set[str], *, besides: Container[str]) -> list[_Clause]:
        """Return the clauses of the sentences that have all of `terms` and the longest word of `clause`."""
        spend(len(self.sentences))
        start = max(clause.words, key=len)[:_STEM_CHARS]
        return [
            found
            for each, lowered in self.sentences.items()
            if start in lowered and each not in besides and terms <= self._keys_in(each)
            for found in self.clauses_of(each)
        ]

    def is_brief_beside(self, other: "_SplitText") -> bool:
        """Return whether it is short, or has only one sentence that the other text lacks."""
        if self._is_short:
            return True
        return len(self.sentences) > 1 and len(self.sentences.keys() - other.sentences.keys()) == 1

    def _keys_in(self, sentence: str) -> set[str]:
        if sentence not in self._keys:
            self._keys[sentence] = set(map(self.key_of, self._words_by_sentence[sentence]))
        return self._keys[sentence]

    @cached_property
    def _words_by_sentence(self) -> dict[str, list[str]]:
        return {each: letter_words(expand_negations(each)) for each in self.sentences}


class ContradictionFinder:
    """Compares the texts beside the answers to one question. Each text and sentence is read once."""

    def __init__(self, question: Question) -> None:
        self._question = question
        self._texts: dict[str, _SplitText] = {}
        self._reader = _ClauseReader()

    def contradict(self, a: str, b: str) -> bool:
        """Return whether one text denies what the other affirms, or puts something else in its place."""
        if a == b or not (a and b):
            return False
        first, second = self._split_text(a), self._split_text(b)
        spend(len(first.sentences) + len(second.sentences))
        check = self._any_clause_conflicts if _are_brief(first, second) else self._argument_conflicts
        return check(first, second) or check(second, first)

    def have_different_remarks(self, a: str, b: str, answer: str) -> bool:
        """Return whether each of two brief texts tells the reader something of its own that is not working.

        No rule can tell whether such remarks are compatible: "Avoid alcohol" and "Wine is fine" are not.
        """
        if (
            a == b
            or not (a and b)
            or not _are_brief(first := self._split_text(a), second := self._split_text(b))
        ):
            return False
        # Text that was asked for as working, or is labelled so, is not addressed to the reader.
        if (
            self._question.demands.working
            or self._is_labelled_as_working(a)
            or self._is_labelled_as_working(b)
        ):
            return False
        asked = self._question_terms | stems(answer)
        ours, theirs = _remarks_to_reader(first, asked), _remarks_to_reader(second, asked)
        return bool(ours - theirs and theirs - ours)

    @staticmethod
    def _is_labelled_as_working(text: str) -> bool:
        return ":" in text and bool(_WORKING_LABEL.search(text))

    def _split_text(self, text: str) -> _SplitText:
        if text not in self._texts:
            has_options = bool(self._question.choices.options)
            self._texts[text] = _SplitText(text, self._reader, has_options=has_options)
        return self._texts[text]

    def _any_clause_conflicts(self, own: _SplitText, other: _SplitText) -> bool:
        if not (ours := own.clauses(besides=other.sentences)):
            return False
        theirs = other.clauses(besides=own.sentences)
        return any(self._clauses_conflict(a, b, own, other, is_firm_claim=True) for a in ours for b in theirs)

    def _argument_conflicts(self, own: _SplitText, other: _SplitText) -> bool:
        """Return whether the other text goes against any advice or flat denial in a long text."""
        for sentence, ours in own.advice:
            for theirs in other.clauses(besides=own.sentences) if sentence not in other.sentences else ():
                is_firm_claim = theirs.is_advice or len(other.sentences) <= _BRIEF_SENTENCES
                if self._clauses_conflict(ours, theirs, own, other, is_firm_claim=is_firm_claim):
                    return True
        for sentence, ours, terms in own.denials:
            # Only a clause with the very same terms conflicts with a denial, and few texts have them all.
            if terms <= other.vocabulary and sentence not in other.sentences:
                for theirs in other.clauses_like(ours, terms, besides=own.sentences):
                    if self._clauses_conflict(ours, theirs, own, other, is_firm_claim=False):
                        return True
        return False

    def _clauses_conflict(
        self, a: _Clause, b: _Clause, ours: _SplitText, theirs: _SplitText, *, is_firm_claim: bool
    ) -> bool:
        """Return whether two clauses cannot both be true.

        `is_firm_claim` says that both are firm claims, as advice or the clauses of a brief text are. Those
        conflict when they are merely alike. Others must have exactly the same terms.
        """
        spend(1)
        if a.is_denied == b.is_denied:
            return is_firm_claim and _differ_in_a_detail(a, b, ours, theirs, self._question_terms)
        if is_firm_claim:
            is_same_subject = _share_a_subject(a, b, self._question_terms)
        else:
            is_same_subject = (
                a.terms == b.terms and len(a.terms) > 1 and not (a.is_tentative or b.is_tentative)
            )
        return is_same_subject and not (_takes_both_sides(ours, a, b) or _takes_both_sides(theirs, b, a))

    @cached_property
    def _question_terms(self) -> set[str]:
        """The terms of the question, which two replies share whatever they say."""
        return stems(self._question.text) | self._question.numbers


def _are_brief(a: _SplitText, b: _SplitText) -> bool:
    return a.is_brief_beside(b) and b.is_brief_beside(a)


def _remarks_to_reader(text: _SplitText, asked: Set[str]) -> set[tuple[str, ...]]:
    """Return the sentences that show no sign of being working, as a plan or a calculation would."""
    remarks, is_numeric = set(), any(term[0].isdigit() for term in asked)
    for clauses in map(text.clauses_of, text.sentences):
        words = tuple(word for clause in clauses for word in clause.words if word != COPULA)
        has_figure = is_numeric and any(word[0].isdigit() for word in words)
        is_recap = 2 * sum(word in asked for word in words) > len(words)
        if words and (clauses[0].is_advice or not (clauses[0].is_tentative or has_figure or is_recap)):
            remarks.add(words)
    return remarks


def _share_a_subject(a: _Clause, b: _Clause, asked: Set[str]) -> bool:
    shared = a.terms & b.terms
    if a.is_advice or b.is_advice:
        return bool(shared if a.is_advice and b.is_advice else shared - asked) or a.terms == b.terms
    is_central = shared - asked and 2 * len(shared) >= min(len(a.terms), len(b.terms))
    return bool(is_central) or 2 * len(shared) > len(a.terms | b.terms)


def _takes_both_sides(text: _SplitText, own: _Clause, opposed: _Clause) -> bool:
    """Return whether a text elsewhere agrees with the clause that it seems to oppose."""
    shared = own.terms & opposed.terms
    return any(each.is_denied == opposed.is_denied and shared <= each.terms for each in text.clauses())


def _differ_in_a_detail(
    a: _Clause, b: _Clause, ours: _SplitText, theirs: _SplitText, asked: Set[str]
) -> bool:
    """Return whether two clauses are alike except for a name, a number, a qualifier, a swap or the ending."""
    if a.is_tentative or b.is_tentative:
        return False
    if a.terms == b.terms and COPULA not in a.words and len(a.words) == len(b.words):
        # Look for two terms swapped around a third: "tenant pays landlord" and "landlord pays tenant".
        moved = [place for place, (x, y) in enumerate(zip(a.words, b.words, strict=True)) if x != y]
        return len(moved) == 2 and moved[1] - moved[0] > 1
    only_a, only_b, shared = a.terms - theirs.terms, b.terms - ours.terms, a.terms & b.terms
    if not (only_a and only_b):
        return False
    if len(shared) >= max(len(only_a), len(only_b)):
        kinds = _detail_kinds(a, only_a, ours.key_of) & _detail_kinds(b, only_b, theirs.key_of)
        # Numbers from the question do not conflict, since each reply may repeat a different one.
        if kinds == {TermKind.NUMBER}:
            return len(shared) > 1 and asked.isdisjoint(only_a | only_b)
        # Two different words that both come from the question name different things. Others may be synonyms.
        are_alternatives = len(only_a | only_b) == 2 and only_a | only_b <= asked and len(shared) > 1
        if kinds or are_alternatives or (a.is_advice and b.is_advice):
            return True
    # Other words conflict only at the end of a clause. In the middle, they are mostly synonymous verbs.
    start = next((i for i, (x, y) in enumerate(zip(a.words, b.words, strict=False)) if x != y), 0)
    endings = frozenset(a.words[start:]), frozenset(b.words[start:])
    return bool(start) and endings == (only_a, only_b) and max(map(len, endings)) <= _LONGEST_ENDING


def _gives_advice(lowered: str) -> bool:
    # Test for these substrings first, which is many times quicker than searching with `_ADVICE`.
    may_advise = "you" in lowered or "safe" in lowered or "danger" in lowered or "harm" in lowered
    return bool(_COMMAND.match(lowered) or (may_advise and _ADVICE.search(lowered)))


def _detail_kinds(clause: _Clause, keys: Set[str], key_of: Callable[[str], str]) -> set[TermKind]:
    """Return which of these keys of a clause are names, numbers or qualifiers, as a set of those kinds."""
    kinds = set()
    for place, written in enumerate(_WORD.findall(clause.text)):
        if key_of(word := written.lower()) in keys:
            kind = TermKind.NUMBER if word[0].isdigit() else term_of(lexicon.DENIALS.get(word, word))[1]
            if kind or (place and written[0].isupper()):
                kinds.add(kind or TermKind.NAME)
    return kinds


def _words_and_numbers(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]
