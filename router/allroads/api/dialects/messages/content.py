"""Translating the text, image and document blocks of a Messages request into chat content parts."""

from typing import Annotated

from pydantic import BeforeValidator

from allroads.api.dialects.fields import Fields, kind_of, unsupported
from allroads.schema import Items, Json, validate_request
from allroads.wire import text_of

Blocks = Annotated[
    Items[Json],
    BeforeValidator(lambda value: [{"type": "text", "text": value}] if isinstance(value, str) else value),
]


class CacheMarkable(Fields):
    """A block or tool that may have a prompt-cache mark, `cache_control`."""

    cache_control: Json | None = None

    @property
    def mark(self) -> Json:
        return {"cache_control": self.cache_control} if self.cache_control else {}


class _Text(CacheMarkable):
    text: str


class _ToolReference(CacheMarkable):
    tool_name: str


class _Image(CacheMarkable):
    source: Json


class _Citations(Fields):
    enabled: bool = False


class _Quotable(CacheMarkable):
    title: str = ""
    citations: _Citations = _Citations()


class _Document(_Quotable):
    source: Json
    context: str = ""


class _SearchResult(_Quotable):
    source: str
    content: Blocks


class _Inline(Fields):
    data: str
    media_type: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


class _Linked(Fields):
    url: str


class _Nested(Fields):
    content: Blocks


def parts_of(blocks: list[Json], within: str) -> list[Json]:
    """The chat parts for a list of blocks. `within` is the list's path in the request, for error messages."""
    return [part for index, block in enumerate(blocks) for part in parts_of_block(block, f"{within}.{index}")]


def parts_of_block(block: Json, place: str) -> list[Json]:
    """The chat parts for one block. Raises a 400 for a type that chat cannot represent."""
    kind = kind_of(block)
    if kind == "text":
        text = validate_request(_Text, block, place)
        return with_cache_mark(_texts(text.text), text.mark)
    if kind == "tool_reference":
        # Deferred tools are offered from the start, so the model already has this one.
        found = validate_request(_ToolReference, block, place)
        return with_cache_mark(_texts(f"The tool {found.tool_name} is among your tools."), found.mark)
    if kind == "image":
        image = validate_request(_Image, block, place)
        url = _image_url(image.source, f"{place}.source")
        return [{"type": "image_url", "image_url": {"url": url}, **image.mark}]
    if kind == "document":
        document = validate_request(_Document, block, place)
        return _document_parts(
            document, document.context, _contents(document.source, f"{place}.source"), place
        )
    if kind == "search_result":
        result = validate_request(_SearchResult, block, place)
        return _document_parts(result, result.source, parts_of(result.content, f"{place}.content"), place)
    raise unsupported(place, f"Blocks of type '{kind}' are not supported at {place}.")


def with_cache_mark(parts: list[Json], mark: Json) -> list[Json]:
    """Put a cache mark on the last part, since a mark covers everything before it."""
    return [*parts[:-1], parts[-1] | mark] if parts and mark else parts


def as_content(parts: list[Json]) -> str | list[Json]:
    """A message's content: a plain string if the parts are only text, since every server accepts that."""
    return text_of(parts) if all(part.keys() == {"type", "text"} for part in parts) else parts


def _texts(*texts: str) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts if text]


def _document_parts(block: _Quotable, about: str, parts: list[Json], place: str) -> list[Json]:
    if block.citations.enabled:
        raise unsupported(f"{place}.citations", "`citations` are not supported: only Anthropic makes them.")
    return with_cache_mark([*_texts(block.title, about), *parts], block.mark)


def _image_url(source: Json, place: str) -> str:
    if (kind := kind_of(source)) not in ("base64", "url"):
        raise unsupported(place, f"Image sources of type '{kind}' are not supported. Send 'base64' or 'url'.")
    if kind == "url":
        return validate_request(_Linked, source, place).url
    return validate_request(_Inline, source, place).url


def _contents(source: Json, place: str) -> list[Json]:
    kind = kind_of(source)
    if kind == "base64":
        data = validate_request(_Inline, source, place).url
        return [{"type": "file", "file": {"filename": "document.pdf", "file_data": data}}]
    if kind == "text":
        return _texts(validate_request(_Inline, source, place).data)
    if kind == "content":
        return parts_of(validate_request(_Nested, source, place).content, f"{place}.content")
    problem = f"Document sources of type '{kind}' are not supported: allroads stores and fetches no files."
    raise unsupported(place, f"{problem} Send 'base64' or 'text'.")
