"""Passing a stream on as it comes, in the shape that strict clients need."""

from collections.abc import Callable, Iterator

from allroads.schema import Json


class Relay:
    """Holds back only the finishing chunk, which carries totals that are known once the stream has ended."""

    def __init__(self, choices: int) -> None:
        self._expected = choices
        self._begun: set[int] = set()
        self._calling: set[int] = set()
        self._finished: set[int] = set()
        self._head: Json = {}
        self._finishing: Json | None = None

    def forward(self, chunk: Json) -> Json | None:
        if not chunk["choices"] or self._finishing:
            return None
        self._head = self._head or {key: chunk[key] for key in ("id", "object", "created", "model")}
        chunk.pop("usage", None)
        chunk.pop("allroads", None)
        chunk.update(self._head)
        for choice in chunk["choices"]:
            index, delta = choice["index"], choice["delta"]
            if index not in self._begun:
                self._begun.add(index)
                delta.setdefault("role", "assistant")
            if "tool_calls" in delta:
                self._calling.add(index)
            if choice["finish_reason"]:
                self._finished.add(index)
        if len(self._finished) >= max(self._expected, len(self._begun)):
            self._finishing = chunk
            return None
        return chunk

    def close(self, decorate: Callable[[Json], Json], usage: Json | None) -> Iterator[Json]:
        """The finishing chunk, then the usage if it is wanted."""
        # Some servers end properly but never give a finish reason.
        unfinished: list[Json] = [
            {"index": index, "delta": {}, "finish_reason": "tool_calls" if index in self._calling else "stop"}
            for index in sorted(self._begun - self._finished)
        ]
        yield decorate(self._finishing or {**self._head, "choices": unfinished})
        if usage:
            yield {**self._head, "choices": [], "usage": usage}
