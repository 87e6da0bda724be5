"""Works out what a question asks for, which decides whether a short answer is expected and how it is read.

For a multiple-choice question, `Choices` reads the options and recognises answers that name one.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

from propcache.api import cached_property

from allroads.confidence.answers.meaning import (
    MAX_ANSWER_CHARS,
    Meaning,
    read_meaning,
    text_key,
    trim,
    without_hedge,
)
from allroads.confidence.demands import Demands
from allroads.confidence.text.dates import puts_day_first
from allroads.confidence.text.markup import strip_formatting
from allroads.confidence.text.numbers import numbers_in
from allroads.confidence.text.quantities import Unit, read_unit

LETTERS = "ABCDEFGHIJ"

_OPTION_LABEL = (
    r"(?:\*\*)?(?:[Oo]ption )?[(\[（]?([A-Ja-j])(?:\*\*)?(?:[)\]）：、．]|[.:](?!\w\.){})(?:\*\*)?"
)
_LAYOUTS = (
    re.compile(r"\n[ \t]{0,8}(?:[-*•] )?" + _OPTION_LABEL.format("| [-–](?= )")),
    re.compile(r"[\s,;:?？：](?<![-+*/=] )" + _OPTION_LABEL.format("")),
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


def choice_meaning(letters: str) -> Meaning:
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
    def _letter_by_text(self) -> dict[Hashable, str]:
        return {text_key(trim(strip_formatting(text))): letter for letter, text in self.options.items()}

    @cached_property
    def _letter_by_key(self) -> dict[Hashable, str]:
        """Each option's letter, by the key of its text and by that of its meaning if that is unique."""
        counts = Counter(meaning.key for meaning in self.meanings.values())
        by_meaning = {each.key: letter for letter, each in self.meanings.items() if counts[each.key] == 1}
        return by_meaning | self._letter_by_text

    def match_by_letter(self, text: str) -> Meaning | None:
        """Return the options whose letters start a plain text: "(B)", "B. Paris" or "A and C"."""
        found = _LETTER.match(text)
        if not found:
            return None
        letters, end = found[1] or found[2] or found[3], found.end()
        if end == len(text):
            return choice_meaning(letters) if not found[3] or letters.upper() in self.options else None
        # An option's own text may start like a letter: "A, B and C", "B cells", "I and II".
        if found[2] and (own := self._letter_by_text.get(text_key(trim(text)))):
            return choice_meaning(own)
        while another := _ANOTHER.match(text, end):
            letters, end = letters + another[1], another.end()
        if _REJECTED.match(text, end):
            return None
        if _AFTER_LETTER.match(text, end):
            initial = found[2] and text[end : end + 2] == ". " and not self.options and found.start(2) == 0
            return (
                None if initial and re.match(r"[A-Z]\.|[a-z]", text[end + 2 :]) else choice_meaning(letters)
            )
        if letters.upper() not in self.options:
            return choice_meaning(letters) if found[1] and letters.isupper() and text[end] == " " else None
        repeats = text_key(text[end:]).startswith(
            text_key(trim(strip_formatting(self.options[letters.upper()])))
        )
        return choice_meaning(letters) if found[1] or repeats or letters not in "AI" else None

    def match_by_content(self, text: str, meaning: Meaning) -> Meaning | None:
        """Return the option that says the same as this answer, if exactly one does."""
        if not self.options:
            return None
        # Parsing every option is slow, so an answer in words is looked up only by the options' texts.
        is_words = meaning.kind == "text" and len(meaning.shown) <= MAX_ANSWER_CHARS
        letter = self._letter_by_text.get(text_key(text))
        if letter := letter or (self._letter_by_text if is_words else self._letter_by_key).get(meaning.key):
            return choice_meaning(letter)
        if not meaning.quantity:
            return None
        matching = [
            letter
            for letter, option in self.meanings.items()
            if option.quantity and option.quantity.matches(meaning.quantity, percent_asked=True)
        ]
        return choice_meaning(matching[0]) if len(matching) == 1 else None

    def option_named_in(self, sentence: str) -> Meaning | None:
        """Return the one option that a plain sentence names, by its letter or else by its text."""
        letters = {found[found.lastindex or 0] for found in _MENTION.finditer(sentence)} & self.options.keys()
        if not letters:
            words = f" {text_key(sentence)} "
            texts = (each.key for each in self.meanings.values() if each.key in self._letter_by_key)
            named = {key for key in texts if isinstance(key, str) and f" {key} " in words}
            longest = [key for key in named if len(key) > 1 and sum(key in other for other in named) == 1]
            letters = {self._letter_by_key[key] for key in longest}
        return choice_meaning(letters.pop()) if len(letters) == 1 else None


_EDGE_CHARS = 3000
_MOST_FOLLOW_UPS = 6
_START = r"(?:^|[.?!:\n] ?)(?:(?:please|now|also|and|so|then|briefly|(?:can|could|would|will) you),? ){0,3}"
_OPEN = re.compile(
    rf"{_START}(?:write|rewrite|draft|compose|create|generate|implement|refactor|debug|fix|explain|describe"
    r"|discuss|summari[sz]e|compare|suggest|recommend|brainstorm|plan|design|outline|review|improve|edit"
    r"|proofread|paraphrase|continue|imagine|pretend|invent|make|help|teach|list|share|define|why|should i"
    r"|tell (?:me|us) (?:an?|about|something|more|why)|(?:give|show) (?:me|us) (?:an?|some|\d+|two|three|how)"
    r"|how (?:to|do|can|should|would|could|does|did|is|are)|what (?:should|can|do) (?:i|you|we)"
    r"|what(?: are| is|'s) (?:some|(?:a )?good|the (?:best|main|benefits|pros))"
    r"|escribe|explica|écris|écrivez|explique|schreibe?|erkläre|напиши|объясни)\b"
    r"(?!(?<=list|plan|view|line|sign):| (?:your|briefly\.|why\.|step|sure"
    r"|down|only|just|it as|the (?:final )?(?:answer|result))|\.)"
    r"|\b(?:meaning of life|tips (?:for|on|to)|advice)|写一|解释|介绍"
    r"|^\D*difference between\D*$"
    r"|^(?:what|who)(?: is| are| was|'s) (?:an? )?[a-z-]+(?: [a-z-]+)?\??$"
    r"|^(?:hi|hello|hey|thanks|thank you|good (?:morning|evening|night)|bye|goodbye|hola|bonjour)\b[^?\d]*$"
)
_CLASSIFIES = re.compile(r"\b(?:classify|categori[sz]e|label|sentiment|(?:one|single)[ -]word)\b")
_NUMERIC = re.compile(
    r"\b(?:how (?:many|much|long|old|far|fast|tall|high|wide|heavy|deep)|calculate|compute|solve|evaluate"
    r"|simplify|what (?:percent|fraction|number|year)"
    r"|(?:what is|what's|find) the (?:total|sum|value|area|number|probability|average)"
    r"|what(?: is|'s| was) (?:the|its|his|her) (?:\w+ )?(?:price|cost|profit|speed|perimeter|volume)(?=\?)"
    r"|cuánt[oa]s?|combien|wie ?viele?|quant[oaie]s?|сколько|berapa)\b"
    r"|多少|几|いくつ|何[個人円]|몇|कितन|\d ?[+*×÷^] ?\d"
)
_WRITING_VERBS = ("write", "draft", "compose", "implement", "create", "generate", "tell me")
_WRITTEN = re.compile(
    rf"(?:{_START}|\byou to )(?:{'|'.join(_WRITING_VERBS)})\b[^.?\n]{{0,40}}\b"
    r"(?:function|program|script|code|class|query|essay|poem|story|haiku|email|letter|article|post|song"
    r"|paragraph|problem|quiz|riddle|joke|dialogue)s?\b(?<!the letter)(?<!the problem)"
)
# The next two patterns are not joined, since a search is faster if few characters can start a match.
_YES_NO_QUESTION = re.compile(
    r"[.?!:,\n] ?(?:is|are|was|were|do|does|did|can|could|will|would|has|have|must)(?:n't)? "
    r"(?!you\b)[^.?\n]{1,300}(?:\?|$)"
)
_YES_OR_NO = re.compile(r"yes(?<!\wyes)(?: or |/)no\b|true(?<!\wtrue)(?: or |/)false\b|est-ce que|吗")
_ASKS = re.compile(r"\b(?:what|which|who|where|when|why|how)\b[^?]{8,300}\?")
# The answer to such a question is kept as written: version 3.10 is not 3.1, and PIN 0042 is not 42.
_IDENTIFIER = re.compile(
    r"\b(?:what|which)\b[^?.]{0,30}\b(?:version|release|code|pin|zip|id|blood pressure)\b"
)
_DIGIT_CODE = re.compile(r"\d[\d./]*\d")
_MAX_CODE_CHARS = 40
_SEVERAL = re.compile(r"(?:\band|\?) (?:by )?(?:how|what|which|who|where|when)\b[^.?]*\?")
_ASKS_FOR_A_UNIT = re.compile(r"\b(?:[Hh]ow many|[Ii]n|into|to)(?= )")
_ASKS_FOR_A_SET = re.compile(
    r"\b(?:solve|roots|solutions|zeros|values|factors|divisors|primes?|multiples|integers|numbers|set|all|which)\b"
)
_LABEL = r"""["']?[a-z][\w-]{0,24}["']?"""
_LABELS = re.compile(rf"(?<![\w-])(?:{_LABEL}, ){{0,9}}{_LABEL},? or (?:not )?{_LABEL}")


class Question:
    """The question of one request. Each property is a keyword test that runs on first use."""

    def __init__(self, text: str, instructions: str = "") -> None:
        """Take the user's text, and the system prompt as `instructions`."""
        self.choices = Choices(f"{instructions[-4 * _EDGE_CHARS :]}\n{text[-8 * _EDGE_CHARS :]}")
        self._instructions = instructions[: 4 * _EDGE_CHARS]
        # The question comes before or after a long document, so the middle is left out.
        self.text = text if len(text) <= 2 * _EDGE_CHARS else f"{text[:_EDGE_CHARS]}\n{text[-_EDGE_CHARS:]}"
        self._meanings: dict[str, Meaning | None] = {}

    @classmethod
    def from_turns(cls, turns: Sequence[str], instructions: str) -> "Question":
        """Build the question from the user's turns, starting at the last one that asks for something.

        A follow-up such as "Continue" asks for nothing by itself, so the turns before it are included.
        """
        if len(turns) == 1:
            return cls(turns[0], instructions)
        for start in reversed(range(len(turns))[-_MOST_FOLLOW_UPS:]):
            turn = cls(turns[start])
            if turn.is_closed or turn.wants_writing or turn.asks_for_a_fact:
                return cls("\n".join(turns[start:]), instructions)
        return cls("\n".join([instructions, *turns[-_MOST_FOLLOW_UPS:]]))

    @cached_property
    def lowered(self) -> str:
        return self.text.lower().replace("’", "'").strip()

    @cached_property
    def numbers(self) -> frozenset[str]:
        """The numbers that the question gives."""
        return numbers_in(self.text)

    @cached_property
    def wants_number(self) -> bool:
        return bool(_NUMERIC.search(self.lowered))

    @cached_property
    def wants_writing(self) -> bool:
        """Whether it asks for a piece of writing, such as a quiz, in which "the answer is" marks nothing."""
        if self.choices.options or not any(verb in self.lowered for verb in _WRITING_VERBS):
            return False
        return bool(_WRITTEN.search(self.lowered)) and not self.wants_label

    @cached_property
    def is_closed(self) -> bool:
        """Whether it has a short answer: an option, a number, yes or no, or a label."""
        return bool(self.choices.options or self.wants_number or self.wants_verdict or self.wants_label)

    @cached_property
    def wants_prose(self) -> bool:
        """Whether it asks for open-ended text, such as an explanation."""
        return self.wants_writing or (not self.is_closed and bool(_OPEN.search(self.lowered)))

    @property
    def has_sources(self) -> bool:
        """Whether it is so long that most of its words and numbers must belong to a quoted document."""
        return len(self.text) > _EDGE_CHARS / 2

    @cached_property
    def asks_several(self) -> bool:
        """Whether it ends in more than one question."""
        return not self.choices.options and bool(_SEVERAL.search(self.lowered[-_EDGE_CHARS // 10 :]))

    @cached_property
    def wants_label(self) -> bool:
        """Whether it asks for a classification."""
        return bool(_CLASSIFIES.search(self.lowered) or (self.labels and _LABELS.match(self.lowered)))

    @cached_property
    def wants_verdict(self) -> bool:
        """Whether it is a yes-or-no or true-or-false question."""
        return bool(_YES_NO_QUESTION.search(f"\n{self.lowered}") or _YES_OR_NO.search(self.lowered))

    @cached_property
    def wants_percent(self) -> bool:
        return "%" in self.lowered or "percent" in self.lowered

    @cached_property
    def wants_order(self) -> bool:
        """Whether the order of several values may matter. That of roots or factors does not."""
        return self.demands.order or not _ASKS_FOR_A_SET.search(self.lowered)

    @cached_property
    def demands(self) -> Demands:
        return Demands(f"{self._instructions.lower()}\n{self.lowered}")

    @cached_property
    def unit(self) -> Unit | None:
        """The unit in which the answer is asked for."""
        named = (read_unit(self.asking[cue.end() :])[0] for cue in _ASKS_FOR_A_UNIT.finditer(self.asking))
        return next(filter(None, named), None)

    @cached_property
    def asking(self) -> str:
        """The sentence that asks: the last with a question mark, or else the last of all."""
        text = self.text.rpartition("?")[0] or self.text.strip().rstrip(".")
        return re.split(r"[.?!]\s", text[-MAX_ANSWER_CHARS:])[-1]

    @cached_property
    def is_word_problem(self) -> bool:
        """Whether it asks for a number that is calculated from the numbers that it gives."""
        return self.wants_number and bool(self.numbers) and not self.has_sources

    @cached_property
    def asks_for_a_fact(self) -> bool:
        """Whether it has a question that starts with "what", "who", "how" or the like."""
        return bool(_ASKS.search(self.lowered))

    @cached_property
    def labels(self) -> list[str]:
        """The alternatives that it offers, as in "Is it positive, negative or neutral?"."""
        offered = _LABELS.findall(self.lowered) if " or " in self.lowered and not self.wants_number else []
        return [label.strip("\"'") for label in re.split(",? or |, ", offered[-1])] if offered else []

    @cached_property
    def fixed_answers(self) -> list[str]:
        """The labels, if one of them is the whole answer that is asked for."""
        return self.labels if self.wants_label or {"true", "yes"} & {*self.labels} else []

    def instructions_have_word(self, label: str) -> bool:
        """Return whether the system prompt has this word, as it has the labels of a classifier."""
        word = label.strip(".*").lower()
        return " " not in label and word in re.split(r"[^\w-]+", self._instructions.lower())

    def without_asked_dozens(self, text: str) -> str:
        """Drop "dozen" from an answer to "How many dozen?", so that "7 dozen" is 7 and not 84."""
        return re.sub(r" dozens?\b", "", text) if " dozen" in text and "many dozen" in self.lowered else text

    def meaning(self, answer: str) -> Meaning | None:
        """Parse a short answer to this question. An answer that matches an option becomes that option."""
        if answer not in self._meanings:
            self._meanings[answer] = self._parse_answer(answer)
        return self._meanings[answer]

    @cached_property
    def _wants_identifier(self) -> bool:
        return bool(_IDENTIFIER.search(self.lowered))

    def _parse_answer(self, answer: str) -> Meaning | None:
        # In "Q: How many? A: 18", the "A:" stands for "answer" and is no option.
        if answer.startswith("A: ") and self.wants_number and not self.choices.options:
            answer = answer[3:]
        text = trim(strip_formatting(answer[:MAX_ANSWER_CHARS]))
        if len(answer) <= MAX_ANSWER_CHARS and (
            lettered := self.choices.match_by_letter(without_hedge(text))
        ):
            return lettered
        code = text if len(answer) <= _MAX_CODE_CHARS else trim(strip_formatting(answer[:_MAX_CODE_CHARS]))
        if _DIGIT_CODE.fullmatch(code) and self._wants_identifier:
            return Meaning("text", code, code)
        numeric_date = answer.count("/") > 1 or answer.count("-") > 1
        meaning = read_meaning(
            self.without_asked_dozens(answer), day_first=numeric_date and puts_day_first(self.text)
        )
        return meaning and (self.choices.match_by_content(text, meaning) or meaning)
