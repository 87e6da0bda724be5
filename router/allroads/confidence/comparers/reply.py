"""A reply as its client would get it, cut into its fenced blocks and the text around them."""

import re
from functools import cached_property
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

    @property
    def blocks(self) -> list[Block]:
        return self._cut[0]

    @property
    def outside(self) -> str:
        """What is not in a block of code."""
        return self._cut[1]

    @cached_property
    def _cut(self) -> tuple[list[Block], str]:
        blocks, outside, position = [], [], 0
        while opening := _FENCE.search(self.text, position):
            end = self.text.find(opening[1], opening.end())
            body = self.text[opening.end() : end if end >= 0 else None].strip("\r\n").rstrip()
            block = Block((opening[2] or "").lower(), body)
            outside += [self.text[position : opening.start()], body * block.is_text]
            blocks += [block] * (bool(body) and not block.is_text)
            position = end + len(opening[1]) if end >= 0 else len(self.text)
        return blocks, "\n".join([*filter(None, outside), self.text[position:]]).strip()
