"""Estimates how much of a prompt a provider would have cached, had it been sent every request.

In doubt, more counts as cached, which lowers the reported saving: nothing expires, there is no minimum
length, and a match is rounded up to the end of its block.
"""

from collections import OrderedDict

from allroads.engine.request.parse import prompt_parts
from allroads.schema import Json

_REMEMBERED_BLOCKS = 100_000
_SHORTEST_BLOCK = 64
# Blocks get longer further into a prompt, so that even the longest prompt has only a few hundred.
_BLOCKS_TO_DOUBLE = 32


class PromptCache:
    """The hashes of the prefixes of recent prompts."""

    def __init__(self) -> None:
        self._prefixes: OrderedDict[int, None] = OrderedDict()

    def repeated_share(self, model: str, body: Json) -> float:
        """Return the share of a prompt that repeats the start of an earlier one, and remember this one."""
        parts = prompt_parts(body)
        text, prefix, start, repeated = "".join(parts), hash(model), 0, 0
        while start < len(text):
            end = start + _block_length(start)
            prefix = hash((prefix, text[start:end]))
            if prefix in self._prefixes:
                repeated = end + _block_length(end)
                self._prefixes.move_to_end(prefix)
            self._prefixes[prefix], start = None, end
        while len(self._prefixes) > _REMEMBERED_BLOCKS:
            self._prefixes.popitem(last=False)
        # Everything before the last assistant turn was sent in an earlier request, perhaps through another
        # process, so it counts as cached too.
        messages = body["messages"]
        new_turns = next((i for i, m in enumerate(reversed(messages)) if m["role"] == "assistant"), None)
        earlier = 0 if new_turns is None else sum(map(len, parts[: -new_turns - 1]))
        return min(1, max(repeated, earlier) / max(len(text), 1))


def _block_length(start: int) -> int:
    return max(_SHORTEST_BLOCK, start // _BLOCKS_TO_DOUBLE)
