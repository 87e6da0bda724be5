"""Code, by its structure: Python's syntax tree, and the tokens of other languages. Nothing is ever run."""

import re
from collections.abc import Hashable

from allroads.confidence.compare.base import (
    Block,
    BrokenError,
    Comparer,
    ParsedReply,
    Parts,
    Reading,
    Structure,
    jaccard,
)
from allroads.confidence.compare.kinds.code_python import read_python
from allroads.confidence.compare.kinds.code_tokens import read_as_written, read_tokens
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Kind

_PYTHON = re.compile(
    r"^(?:(?:async )?def \w+\(.*|class \w+(?:\(.*\))?:"
    r"|import [\w.]+(?: as \w+|(?:, [\w.]+)*)|from [\w.]+ import .+)\r?$",
    re.MULTILINE,
)
_CALL_CHAIN = re.compile(r"(?:\w+ = )?\w+(?:\.\w+)+\(.*[)\]];?")
_BRACED_LINE = re.compile(r"[;{}]\r?$", re.MULTILINE)
# Such as ===START===, which a prompt may ask for around the code.
_MARKER = re.compile(
    r"^ {0,4}(?:[=#*<\[-]{3,9} ?[A-Z_ ]{3,20}[=#*>\]-]{3,9}|</?\w{1,20}>|\[/?[A-Z]{3,20}\]) *\r?$",
    re.MULTILINE,
)
_MAX_PYTHON_CHARS = 200_000


class CodeComparer(Comparer[Structure]):
    kind = Kind.CODE

    def __init__(self, asked: RequestView) -> None:
        self._asked = asked

    def read(self, reply: ParsedReply) -> Reading[Structure] | None:
        blocks, remarks = (reply.blocks, reply.outside) if reply.blocks else _unfenced(reply.text)
        # Code that is only quoted from the request is not the answer.
        if not blocks or (remarks and all(block.body in self._asked.text for block in blocks)):
            return None
        parts: Parts = []
        features, details = set[Hashable](), dict[str, str]()
        for block in blocks:
            if block.body.startswith("#!"):
                details["interpreter"] = block.body.partition("\n")[0]
            structure, own = self._read(block)
            parts += own
            features |= structure.features
            details |= structure.details
        code = Structure(tuple(key for key, _ in parts), frozenset(features), details)
        text = "\n\n".join(block.body for block in blocks)
        return Reading(self.kind, text, code, parts, remarks=_MARKER.sub("", remarks).strip())

    def difference(self, a: Structure, b: Structure) -> str | None:
        return None if a.matches(b) else ""

    def similarity(self, a: Structure, b: Structure) -> float:
        return jaccard(a.features, b.features)

    def _read(self, block: Block) -> tuple[Structure, Parts]:
        is_python = block.language in ("python", "py", "python3") or (
            not block.language and _PYTHON.search(block.body)
        )
        if not is_python or len(block.body) > _MAX_PYTHON_CHARS or block.body.startswith(">>>"):
            read = read_tokens(block.body, block.language)
        else:
            read = read_python(_MARKER.sub("", block.body))
        if not read:
            raise BrokenError
        return read_as_written(block.body) if self._asked.question.demands.code_layout else read


def _unfenced(text: str) -> tuple[list[Block], str]:
    pieces = [piece for piece in _MARKER.split(text) if piece.strip()]
    code = [piece for piece in pieces if _PYTHON.search(piece)]
    if code and (len(pieces) > 1 or _PYTHON.match(code[0].lstrip()) or read_python(code[0])):
        return [Block("python", piece.strip("\r\n")) for piece in code], "\n".join(
            p for p in pieces if p not in code
        )
    if _CALL_CHAIN.fullmatch(text):
        return [Block("python" if read_python(text) else "js", text)], ""
    lines = sum(bool(line.strip()) for line in text.split("\n"))
    is_braced = (
        "(" in text and "{" in text and 2 * len(_BRACED_LINE.findall(text)) >= lines and "\\" not in text
    )
    # A fragment of a program with other text around it is compared line for line.
    return [Block("c" if is_braced else "unknown", text)] * bool(is_braced or code), ""
