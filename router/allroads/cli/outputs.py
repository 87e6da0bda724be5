"""The one way in which commands write files: whole or not at all, and over nothing of value."""

import contextlib
import gzip
import os
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

from allroads.cli.terminal import escaped
from allroads.errors import InputError

Content = bytes | Iterable[str]

_HEAD_BYTES = 4096
_SQLITE = b"SQLite format 3\0"
_SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")


def _is_stdout(path: Path) -> bool:
    """By any of its names, and even where the shell has pointed it at a file."""
    try:
        return str(path) == "-" or os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def is_stream(path: Path) -> bool:
    return _is_stdout(path) or (path.exists() and not path.is_file() and not path.is_dir())


def head(path: Path) -> bytes:
    """The start of what writing to `path` would replace."""
    if is_stream(path) or not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_database(path: Path) -> bool:
    names = {str(path).removesuffix(ending) for ending in _SQLITE_COMPANIONS}
    return any(head(Path(name)).startswith(_SQLITE) for name in {str(path), *names})


def _same(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def check_output(
    path: Path, option: str, *, replace: bool, spare: Mapping[str, Iterable[Path | None]] | None = None
) -> None:
    """Call before any long work. The files in `spare`, by what they are, are refused even with `replace`."""
    if is_stream(path):
        return
    target = Path(os.path.realpath(path))
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"cannot write {path}: {option} should name a file in a folder that exists")
    if _is_database(target):
        raise InputError(f"cannot write {path}: it is the database itself. Name another file.")
    for what, files in (spare or {}).items():
        if any(file and _same(file, target) for file in files):
            raise InputError(f"cannot write {path}: name a file other than the {what}")
    if head(target) and not replace:
        raise InputError(f"{path} already exists. --force replaces it; {option} names another file.")
    for needed in (target.parent, target):
        if needed.exists() and not os.access(needed, os.W_OK):
            raise InputError(f"cannot write {path}: {needed} is read-only")


def write_output(path: Path, content: Content, *, private: bool = False) -> None:
    """Text is given in pieces, and is compressed for a `.gz`. `private` is for a new file with prompts."""
    try:
        if is_stream(path):
            _send(path, content)
        else:
            _replace(path, content, 0o600 if private else 0o666)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def _fill(file: IO[bytes], path: Path, content: Content) -> None:
    if isinstance(content, bytes):
        file.write(content)
        return
    with (
        gzip.GzipFile("", "wb", fileobj=file) if path.suffix == ".gz" else contextlib.nullcontext(file) as to
    ):
        # Escaped wherever it goes, since a pipe or a file may end on a terminal too.
        to.writelines(escaped(piece).encode() for piece in content)


def _send(path: Path, content: Content) -> None:
    # A reader such as `head` may stop early.
    with tempfile.TemporaryFile() as draft, contextlib.suppress(BrokenPipeError):
        _fill(draft, path, content)
        draft.seek(0)
        with contextlib.nullcontext(sys.stdout.buffer) if _is_stdout(path) else path.open("wb") as stream:
            shutil.copyfileobj(draft, stream)
            stream.flush()


def _replace(path: Path, content: Content, mode: int) -> None:
    target = Path(os.path.realpath(path))
    old = target.stat() if target.exists() else None
    draft = target.with_name(f".allroads-{secrets.token_hex(8)}.tmp")
    try:
        with open(
            draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else mode)
        ) as file:
            _fill(file, path, content)
            file.flush()
            os.fsync(file.fileno())
        if old:
            # The proxy may read the file as another user than the one who writes it.
            for owner in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
                with contextlib.suppress(OSError):
                    os.chown(draft, *owner)
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
