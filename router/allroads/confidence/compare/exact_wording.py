"""Text that must be compared as it is written: a rewrite of the user's text, or an exact name."""

import re
import unicodedata
from itertools import pairwise

from propcache.api import cached_property

from allroads.confidence.request_view import RequestView
from allroads.confidence.text.steps import clip
from allroads.confidence.text.words import ALPHANUMERIC_WORD

_LEAD_IN = re.compile(
    r"\A(?:here|sure|certainly|(?:the )?(?:correct|revised|rewritten|translat|final|answer))[^\n:]{0,60}:\s+",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"""\A(?:"([^"]+)"|“([^“”]+)”|`([^`]+)`)\Z""")
_MARK = re.compile("['’\u0300-\u036f]")
_ASKS = re.compile(r"[?？](?:\s|\Z)")
_STEM_CHARS = 4
_LEAST_SHARED = 0.5


class ExactWording:
    def __init__(self, asked: RequestView) -> None:
        self._asked = asked

    def differs(self, a: str, b: str, *, is_answer: bool) -> bool:
        """Whether two texts that say the same are written differently, in a request where that counts.

        `is_answer` is for the answer to a question of fact, whose first letter may be in either case.
        """
        if a == b or (a := self._unwrapped(a)) == (b := self._unwrapped(b)):
            return False
        if self._asked.question.demands.wording or (self._rewrites(a) and self._rewrites(b)):
            return True
        # Free samples seldom have the very same letters. Where they do, their form is likely to be the point.
        return not is_answer and _bare_words(a) == _bare_words(b) and a.rstrip("!") != b.rstrip("!")

    def _unwrapped(self, text: str) -> str:
        """The text without a lead-in, bold type, quotes around it or an optional full stop."""
        text = _LEAD_IN.sub("", unicodedata.normalize("NFC", text).replace("**", "").strip(" :\r\n"))
        if not self._asked.question.demands.punctuation:
            text = text.removesuffix(".")
        if quoted := _QUOTED.match(text):
            return self._unwrapped(quoted[quoted.lastindex or 0])
        return text.replace("’", "'")

    def _rewrites(self, text: str) -> bool:
        """Whether most of a text is the user's own. An answer that echoes a question is no rewrite."""
        if self._user_asks and not _ASKS.search(text):
            return False
        pairs = _word_pairs(text)
        return len(pairs) > 1 and len(pairs & self._user_pairs) >= _LEAST_SHARED * len(pairs)

    @cached_property
    def _user_asks(self) -> bool:
        return self._asked.last_words.rstrip().endswith(("?", "？")) or self._asked.question.asks_for_a_fact

    @cached_property
    def _user_pairs(self) -> set[tuple[str, str]]:
        return _word_pairs(self._asked.last_words)


def _word_pairs(text: str) -> set[tuple[str, str]]:
    """Each two neighbouring words, without their endings."""
    return set(pairwise(word[:_STEM_CHARS] for word in _bare_words(text)))


def _bare_words(text: str) -> list[str]:
    """The words without case, accents or punctuation."""
    return ALPHANUMERIC_WORD.findall(_MARK.sub("", unicodedata.normalize("NFD", clip(text).casefold())))
