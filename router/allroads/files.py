"""Reading the files that users write: text, YAML and JSON Lines."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import yaml

from allroads.errors import InputError
from allroads.surrogates import mend
from allroads.wire import loads

SAVE_AS_UTF8 = 'Save the file as UTF-8, or a spreadsheet as "CSV UTF-8".'
# Inside `{…}` or `[…]`, YAML would take the braces of `${NAME}` for its own. Noncharacters stand in for them.
_VARIABLE = re.compile(r"\$\{(\w+(?::-[^}\n]*)?)\}")
_DISGUISED, _BRACES = "$\ufdd0\\1\ufdd1", str.maketrans("\ufdd0\ufdd1", "{}")
# Text copied from a web page has no-break spaces where YAML needs plain ones.
_LAYOUT_SPACES = re.compile(r"(?:^|(?<=[:,-]))[ \xa0]+", re.MULTILINE)
_HINTS = {"'\\t'": ". Indent with spaces, not tabs.", "'`'": ". Remove the ``` lines of Markdown."}
_DECIMAL = re.compile(r"[-+]?(0|[1-9][\d_]*)")


def read_text(path: Path) -> str:
    """A file in UTF-8, or in UTF-16 with a byte order mark. `-` is standard input; `.gz` is unpacked."""
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        data = gzip.decompress(data) if path.suffix == ".gz" else data
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return decode(data, path, "utf-16" if is_utf16 else "utf-8-sig")


def decode(data: bytes, path: Path, encoding: str = "utf-8-sig") -> str:
    """No other encoding is tried, since a wrong guess would garble the text in silence."""
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(re.split(r"\r\n?|\n", error.object[: error.start].decode(error.encoding)))
        raise InputError(f"{path}, line {line}: not UTF-8 text. {SAVE_AS_UTF8}") from None


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and keeps as typed what YAML would make a date, an octal or a time."""

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        return mend(super().construct_scalar(node)).translate(_BRACES)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        text = self.construct_scalar(node)
        return self.construct_yaml_int(node) if _DECIMAL.fullmatch(text) else text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        first_seen: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in first_seen:
                problem = (
                    f"the key '{key.value}' is repeated (first on line {first_seen[key.value]}). Keep one."
                )
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            first_seen[key.value] = key.start_mark.line + 1
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_scalar)


def read_yaml(path: Path) -> Any:
    text = _VARIABLE.sub(_DISGUISED, read_text(path))
    text = _LAYOUT_SPACES.sub(lambda spaces: " " * len(spaces[0]), text)
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        # The parser's own message quotes the line, which may hold a key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "".join(hint for found, hint in _HINTS.items() if found in str(error.problem))
        raise InputError(f"{path}{line}: {error.problem}{hint}") from None
    except (yaml.YAMLError, RecursionError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not a YAML file: {error}") from None


def json_lines(path: Path, text: str) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place ("file, line 3") for use in messages."""
    # Not splitlines(): JSON strings may hold U+2028 and its kin.
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        # Files that were joined each bring their byte order mark.
        if line := line.lstrip("\ufeff").strip():
            yield f"{path}, line {number}", line


def read_json_lines(path: Path) -> Iterator[tuple[str, str]]:
    return json_lines(path, read_text(path))


def parse_json(text: str, where: str) -> Any:
    try:
        return loads(text.encode())
    except ValueError as error:
        problem = str(error).replace(" at line 1 column ", " at column ")
        raise InputError(f"{where}: not valid JSON ({problem})") from None
