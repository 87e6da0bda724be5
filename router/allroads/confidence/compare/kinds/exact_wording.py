"""Detects when the exact wording of a reply counts, as in a rewrite of the user's text or a variable name."""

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
    """Compares texts character by character, for the requests that call for it."""

    def __init__(self, request: RequestView) -> None:
        self._request = request

    def differs(self, a: str, b: str, *, is_answer: bool) -> bool:
        """Return whether two texts that mean the same are written differently, and that counts here.

        `is_answer` says that they answer a question of fact, where case and punctuation do not count by
        default.
        """
        if a == b or (a := self._unwrapped(a)) == (b := self._unwrapped(b)):
            return False
        if self._request.question.demands.wording or (self._rewrites(a) and self._rewrites(b)):
            return True
        # Independent samples seldom have exactly the same words. When they do and differ only in case,
        # accents or punctuation, those are probably what the request is about.
        return not is_answer and _bare_words(a) == _bare_words(b) and a.rstrip("!") != b.rstrip("!")

    def _unwrapped(self, text: str) -> str:
        """Remove a lead-in, bold type, surrounding quotes and an optional full stop."""
        text = _LEAD_IN.sub("", unicodedata.normalize("NFC", text).replace("**", "").strip(" :\r\n"))
        if not self._request.question.demands.punctuation:
            text = text.removesuffix(".")
        if quoted := _QUOTED.match(text):
            return self._unwrapped(quoted[quoted.lastindex or 0])
        return text.replace("’", "'")

    def _rewrites(self, text: str) -> bool:
        """Return whether most of a text is the user's own. Echoing a question does not count."""
        if self._user_asks and not _ASKS.search(text):
            return False
        pairs = _word_pairs(text)
        return len(pairs) > 1 and len(pairs & self._user_pairs) >= _LEAST_SHARED * len(pairs)

    @cached_property
    def _user_asks(self) -> bool:
        return (
            self._request.last_user_message.rstrip().endswith(("?", "？"))
            or self._request.question.asks_for_a_fact
        )

    @cached_property
    def _user_pairs(self) -> set[tuple[str, str]]:
        return _word_pairs(self._request.last_user_message)


def _word_pairs(text: str) -> set[tuple[str, str]]:
    """Return each pair of neighbouring words, without their endings."""
    return set(pairwise(word[:_STEM_CHARS] for word in _bare_words(text)))


def _bare_words(text: str) -> list[str]:
    """Return the words without case, accents or punctuation."""
    return ALPHANUMERIC_WORD.findall(_MARK.sub("", unicodedata.normalize("NFD", clip(text).casefold())))
