"""A reply as its client would get it, cut into its fenced blocks and the text around them."""

import re
from typing import NamedTuple

from allroads.confidence.samples import ToolCall

_FENCE = re.compile(r"(`{3,9})[ \t]{0,4}(?:([\w+#.-]{1,20})[^\n`]{0,80}(?=\r?\n))?")
_NOT_CODE = frozenset(("text", "txt", "plaintext", "markdown", "md", "latex", "math", "output"))


class Block(NamedTuple):
    language: str
    body: str

    @property
    def is_text(self) -> bool:
        return self.language in _NOT_CODE


class Reply:
    def __init__(self, text: str, calls: tuple[ToolCall, ...] = ()) -> None:
        self.text = text
        self.calls = calls
        self.blocks, self.outside = _cut(text) if "```" in text else ([], text.strip())


def _cut(text: str) -> tuple[list[Block], str]:
    """The blocks of code, and what is outside them."""
    blocks, outside, position = [], [], 0
    while opening := _FENCE.search(text, position):
        end = text.find(opening[1], opening.end())
        body = text[opening.end() : end if end >= 0 else None].strip("\r\n").rstrip()
        block = Block((opening[2] or "").lower(), body)
        outside += [text[position : opening.start()], body * block.is_text]
        blocks += [block] * (bool(body) and not block.is_text)
        position = end + len(opening[1]) if end >= 0 else len(text)
    return blocks, "\n".join([*filter(None, outside), text[position:]]).strip()
