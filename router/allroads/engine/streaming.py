"""Passing a stream on as it comes, in the shape that strict clients need."""

from allroads.schema import Json


class ChunkShaper:
    """Holds back only the finishing chunk, which carries totals that are known once the stream has ended."""

    def __init__(self, choices: int) -> None:
        self._expected = choices
        self._begun: set[int] = set()
        self._calling: set[int] = set()
        self._finished: set[int] = set()
        self._head: Json = {}
        self._finishing: Json | None = None

    def shape(self, chunk: Json) -> Json | None:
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
            else:
                # SDKs join the strings of all deltas, the role among them.
                delta.pop("role", None)
            if "tool_calls" in delta:
                self._calling.add(index)
            if choice["finish_reason"]:
                self._finished.add(index)
        if len(self._finished) >= max(self._expected, len(self._begun)):
            self._finishing = chunk
            return None
        return chunk

    def finishing(self) -> Json:
        # Some servers end properly but never give a finish reason.
        unfinished: list[Json] = [
            {"index": index, "delta": {}, "finish_reason": "tool_calls" if index in self._calling else "stop"}
            for index in sorted(self._begun - self._finished)
        ]
        return self._finishing or {**self._head, "choices": unfinished}

    def of_usage(self, usage: Json) -> Json:
        return {**self._head, "choices": [], "usage": usage}
