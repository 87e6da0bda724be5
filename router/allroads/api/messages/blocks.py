"""A reply's content blocks while they are being written, and the events that tell of them."""

from collections.abc import Iterator

from allroads.schema import Json

_DELTAS = {
    "text": "text_delta",
    "thinking": "thinking_delta",
    "signature": "signature_delta",
    "partial_json": "input_json_delta",
}


class Content:
    """One block is open at a time, as clients expect."""

    def __init__(self) -> None:
        self.blocks: list[Json] = []
        self.open_kind: str | None = None
        self._pieces: dict[str, list[str]] = {}

    def written(self, field: str) -> str:
        """What the open block has been given so far."""
        return "".join(self._pieces.get(field, ()))

    def start(self, kind: str, **fields: object) -> Iterator[Json]:
        yield from self.stop()
        self.open_kind = kind
        self.blocks.append({"type": kind, **fields})
        yield self._event("start", content_block={"type": kind, **fields})

    def add(self, field: str, piece: str) -> Iterator[Json]:
        if piece:
            self._pieces.setdefault(field, []).append(piece)
            yield self._event("delta", delta={"type": _DELTAS[field], field: piece})

    def stop(self, **final: object) -> Iterator[Json]:
        if self.open_kind:
            block = self.blocks[-1]
            block |= {field: self.written(field) for field in self._pieces if field in block} | final
            self.open_kind, self._pieces = None, {}
            yield self._event("stop")

    def _event(self, moment: str, **fields: object) -> Json:
        return {"type": f"content_block_{moment}", "index": len(self.blocks) - 1, **fields}
