"""Reads the files that users give us: text, YAML and JSON Lines, with size limits and clear errors."""

import codecs
import contextlib
import gzip
import io
import itertools
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import yaml

from allroads.errors import InputError
from allroads.schema import SECRET_KEYS, looks_like_setting_name
from allroads.wire import MOST_VALUES, has_too_many_values, loads, replace_lone_surrogates

SAVE_AS_UTF8 = 'Save the file as UTF-8, or a spreadsheet as "CSV UTF-8".'
# Inside `{…}` or `[…]`, YAML would read the braces of `${NAME}` as syntax. So they are swapped for two
# Unicode noncharacters while the file is parsed.
_VARIABLE = re.compile(r"\$\{(\w+(?::-[^}\n]*)?)\}")
_WITHOUT_BRACES, _BRACES = "$\ufdd0\\1\ufdd1", str.maketrans("\ufdd0\ufdd1", "{}")
# Text copied from a web page has no-break spaces where YAML needs plain ones.
_LAYOUT_SPACES = re.compile(r"(?:^|(?<=[:,-]))[ \xa0]+", re.MULTILINE)
_HINTS = {"'\\t'": ". Indent with spaces, not tabs.", "'`'": ". Remove the ``` lines of Markdown."}
_DECIMAL = re.compile(r"[-+]?(0|[1-9][\d_]*)")
# This matches quoted text in a parser's message, which may be an API key. It skips a single character or a
# <token>, which are safe to show.
_QUOTED = re.compile(r""" (?!'(?:<[a-z ]+>|\\?.)')['"].*['"]""")
# splitlines() would also split at characters such as U+2028, which JSON strings may hold.
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|$)")

_MB = 2**20
# These size limits allow a text file of about 100,000 recorded questions, and a YAML file of
# 20,000 client keys.
_MOST_TEXT_MB, _MOST_YAML_MB = 512, 4
_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1\x15"
# A gzip file may unpack to this many times its size. A real recording unpacks to about ten times.
_MOST_COMPRESSION_RATIO = 100
_DEEPEST_YAML = 100
_NODE_BYTES = 8


def user_path(typed: str | Path) -> Path:
    """A path that a user gave, with a leading `~` or `~name` replaced by that home folder."""
    path = Path(typed)
    try:
        return path.expanduser()
    except (RuntimeError, ValueError):
        if len(path.parts) == 1 and path.name != "~":
            # The path is taken as a file whose name merely starts with a tilde.
            return path
        raise InputError(
            f"{typed}: no home folder is known for {path.parts[0]}. Give the full path."
        ) from None


def unpacked_limit(packed: bytes | bytearray) -> int:
    """The most bytes to which this gzip data may unpack."""
    return min(32 * _MB + _MOST_COMPRESSION_RATIO * len(packed), _MOST_TEXT_MB * _MB)


def refuse_bomb(path: Path, packed: bytes | bytearray) -> NoReturn:
    """Raise the error for a gzip file that unpacks to more than `unpacked_limit`."""
    megabytes = unpacked_limit(packed) // _MB
    raise InputError(f"{path} unpacks to over {megabytes} MB, the limit for a gzip file of its size")


def _open_file_or_stdin(path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    return contextlib.nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")


@contextlib.contextmanager
def _read_errors_as_input_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _detect_encoding(start: bytes | bytearray) -> str:
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def _read_bytes(path: Path, most_mb: int) -> bytes | bytearray:
    data, most = bytearray(), most_mb * _MB
    too_large = InputError(f"{path} is over {most_mb} MB, the limit for such a file")
    if path.is_file() and path.stat().st_size > most:
        raise too_large
    with _open_file_or_stdin(path) as file:
        while piece := file.read(_MB):
            data += piece
            if len(data) > most:
                raise too_large
    if path.suffix != ".gz":
        return data
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as unpacked:
        # Seeking finds the unpacked size without holding the data in memory.
        if (size := unpacked.seek(unpacked_limit(data) + 1)) > unpacked_limit(data):
            refuse_bomb(path, data)
        if size > most:
            raise too_large
        unpacked.seek(0)
        return unpacked.read()


def read_text(path: Path, most_mb: int = _MOST_TEXT_MB) -> str:
    """Read a file in UTF-8, or UTF-16 with a byte order mark. `-` is standard input; `.gz` is unpacked."""
    with _read_errors_as_input_errors(path):
        data = _read_bytes(path, most_mb)
    return decode(data, path, _detect_encoding(data))


def _stream_bytes(path: Path, advance: Callable[[int], None]) -> Iterator[bytes]:
    with _read_errors_as_input_errors(path), _open_file_or_stdin(path) as file:
        source, done = gzip.GzipFile(fileobj=file) if path.suffix == ".gz" else file, 0
        while piece := source.read(_MB):
            at = file.tell() if file.seekable() else done + len(piece)
            advance(at - done)
            done = at
            yield piece


def stream_text(path: Path, advance: Callable[[int], None]) -> Iterator[str]:
    """Read a file as `read_text` does, but of any size, in pieces, and with every line end as \\n.

    `advance` is called with the number of bytes read from disk, for a progress bar.
    """
    pieces, line = _stream_bytes(path, advance), 1
    start = next(pieces, b"")
    if start.startswith(_PARQUET):
        raise InputError(f"{path} is a Parquet file, which allroads does not read. Export JSON Lines or CSV.")
    if start.startswith(_GZIP):
        raise InputError(f"{path} is packed with gzip. Unpack it, or end its name in .gz.")
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(_detect_encoding(start))(), translate=True
    )
    for piece in itertools.chain([start], pieces, [b""]):
        try:
            text = decoder.decode(piece, final=not piece)
        except UnicodeDecodeError as error:
            raise _not_utf8_error(path, error, line) from None
        # UTF-16 with no byte order mark can decode as UTF-8 full of NULs, which the CSV parser would accept.
        if (nul := text.find("\0")) >= 0:
            line += text.count("\n", 0, nul)
            raise InputError(f"{path}, line {line}: a NUL character, which no text holds. {SAVE_AS_UTF8}")
        line += text.count("\n")
        if text:
            yield text


def _not_utf8_error(path: Path, error: UnicodeDecodeError, first_line: int = 1) -> InputError:
    before = error.object[: error.start].decode(error.encoding, "replace")
    line = first_line + len(re.findall(r"\r\n?|\n", before))
    return InputError(f"{path}, line {line}: not UTF-8 text. {SAVE_AS_UTF8}")


def decode(data: bytes | bytearray, path: Path, encoding: str = "utf-8-sig") -> str:
    """Decode a file's bytes, or raise with the line at fault. Guessing another encoding could garble it."""
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise _not_utf8_error(path, error) from None


class _Loader(yaml.SafeLoader):
    """A safe loader that keeps as text what YAML would turn into a date, an octal number or a time."""

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        return replace_lone_surrogates(super().construct_scalar(node)).translate(_BRACES)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        text = self.construct_scalar(node)
        return self.construct_yaml_int(node) if _DECIMAL.fullmatch(text) else text

    def construct_document(self, node: yaml.Node) -> Any:
        _refuse_unsafe_yaml(node)
        return super().construct_document(node)


def _refuse_unsafe_yaml(root: yaml.Node) -> None:
    """Refuse repeated keys, deep nesting, and aliases that expand to too much: a few can make gigabytes."""
    room, waiting = _MOST_YAML_MB * _MB, [(root, 0, False)]
    while waiting:
        node, depth, secret = waiting.pop()
        room -= _NODE_BYTES + len(node.value)
        if room < 0:
            raise yaml.MarkedYAMLError(problem=f"over {_MOST_YAML_MB} MB once every alias is written out")
        if depth > _DEEPEST_YAML:
            raise yaml.MarkedYAMLError(problem=f"nested over {_DEEPEST_YAML} deep, or an alias holds itself")
        if isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1, secret) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node, secret)
            for key, value in node.value:
                hidden = secret or (isinstance(key, yaml.ScalarNode) and key.value in SECRET_KEYS)
                waiting += [(key, depth + 1, secret), (value, depth + 1, hidden)]


def _refuse_repeated_keys(node: yaml.MappingNode, secret: bool) -> None:
    first_seen: dict[str, int] = {}
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            continue
        if key.value in first_seen:
            name = f"the key '{key.value}'" if looks_like_setting_name(key.value) and not secret else "a key"
            note = f"{name} is repeated (first on line {first_seen[key.value]}). Keep one."
            raise yaml.MarkedYAMLError(problem_mark=key.start_mark, note=note)
        first_seen[key.value] = key.start_mark.line + 1


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_scalar)


def read_yaml(path: Path) -> Any:
    """Parse a YAML file. Its errors give the line, and quote nothing that may be a secret."""
    text = _VARIABLE.sub(_WITHOUT_BRACES, read_text(path, _MOST_YAML_MB))
    text = _LAYOUT_SPACES.sub(lambda spaces: " " * len(spaces[0]), text)
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        # The parser's own message quotes the line, which may hold an API key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "".join(hint for found, hint in _HINTS.items() if found in str(error.problem))
        problem = error.note or _QUOTED.sub("", str(error.problem))
        raise InputError(f"{path}{line}: {problem}{hint}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not a YAML file: {error}") from None
    except (ValueError, LookupError):
        raise InputError(f"{path} is not a YAML file: a value does not fit its type or !!tag") from None


def json_lines(path: Path, text: str) -> Iterator[tuple[str, str]]:
    """Each non-blank line as `(place, line)`, where the place is "file, line 3", for messages."""
    for number, found in enumerate(_LINE.finditer(text), start=1):
        # A file made by joining others can have a byte order mark on any line.
        if line := found[1].lstrip("\ufeff").strip():
            yield f"{path}, line {number}", line


def read_json_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Read a file into `json_lines`, and refuse a line with too many values to parse safely."""
    return map(_require_few_enough_values, json_lines(path, read_text(path)))


def _require_few_enough_values(placed: tuple[str, str]) -> tuple[str, str]:
    where, line = placed
    if has_too_many_values(line.encode()):
        raise InputError(f"{where}: more than {MOST_VALUES:,} commas and brackets, the limit for a line")
    return placed


def parse_json(text: str, where: str) -> Any:
    """Parse JSON, or raise an `InputError` that starts with `where`."""
    try:
        return loads(text.encode())
    except ValueError as error:
        problem = str(error).replace(" at line 1 column ", " at column ")
        raise InputError(f"{where}: not valid JSON ({problem})") from None
