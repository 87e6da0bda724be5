"""Finding a policy by its name or its path."""

import os
from pathlib import Path

from allroads.errors import InputError
from allroads.files import read_yaml, user_path
from allroads.policy.settings import PolicySettings
from allroads.schema import suggestion, validate

_PACKAGE = Path(__file__).resolve().parent.parent


def ready_made() -> dict[str, Path]:
    """The policies that come with allroads: inside the package once installed, beside it in a checkout."""
    installed = _PACKAGE / "policies"
    folder = installed if installed.is_dir() else _PACKAGE.parent.parent / "policies"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_policy(name_or_path: str, relative_to: Path) -> PolicySettings:
    """Read a policy file, whose path starts from the folder `relative_to`, or a ready-made policy."""
    path = _locate(name_or_path.strip(), relative_to)
    data = read_yaml(path)
    if data is None:
        raise InputError(f"{path} is empty. A policy needs at least one key, such as `escalate`.")
    return validate(PolicySettings, data, str(path), context=path.parent)


def _locate(name_or_path: str, folder: Path) -> Path:
    path = folder / user_path(name_or_path)
    # pathlib would raise on a name that is too long for a file.
    if os.path.isfile(path):  # noqa: PTH113
        return path
    known = ready_made()
    name = name_or_path.lower().replace("_", "-").removesuffix(".yaml")
    if name in known:
        return known[name]
    raise InputError(
        f"the policy '{name_or_path}' is neither a file ({path}) nor a ready-made policy. "
        + suggestion(path.stem, known)
    )
