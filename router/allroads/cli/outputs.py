"""Files that commands write."""

from pathlib import Path

from allroads.errors import InputError


def check_output(path: Path, *inputs: Path) -> None:
    """Refuse, before any long work, a path that cannot be written or that would destroy an input."""
    if path.is_dir() or not path.parent.is_dir() or path.resolve() in [each.resolve() for each in inputs]:
        raise InputError(
            f"cannot write {path}: name a file other than the recording, in a folder that exists"
        )


def write_output(path: Path, content: str | bytes) -> None:
    try:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
