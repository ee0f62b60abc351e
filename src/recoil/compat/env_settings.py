"""Reading the variables of the servers that Recoil replaces. An empty one counts as unset."""

import os
from pathlib import Path

from recoil.errors import ErrorCode, RecoilError

_SWITCHES = {"true": True, "1": True, "false": False, "0": False}


def text(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def path(name: str) -> Path | None:
    value = text(name)
    return real_path(value) if value else None


def real_path(value: str, start: Path = Path()) -> Path:
    return Path(os.path.realpath(start / os.path.expanduser(value)))


def whole(name: str, lowest: int, highest: int) -> int | None:
    value = text(name)
    if value is None:
        return None
    if not (value.isdecimal() and len(value) < 20 and lowest <= int(value) <= highest):
        raise invalid(name, f"a whole number from {lowest} to {highest}")
    return int(value)


def seconds(name: str, highest: int) -> float | None:
    """Read a variable that holds milliseconds, up to `highest`, and return it in seconds."""
    milliseconds = whole(name, 1, highest)
    return milliseconds and milliseconds / 1000


def switch(name: str) -> bool | None:
    value = text(name)
    if value and value.lower() not in _SWITCHES:
        raise invalid(name, "true or false")
    return _SWITCHES[value.lower()] if value else None


def invalid(name: str, wanted: str) -> RecoilError:
    cause = f"{name} cannot be {os.environ[name][:80]!r}."
    return RecoilError(ErrorCode.INVALID_ARGUMENT, cause, f"Set it to {wanted}.")


def create_folder(folder: Path, name: str) -> None:
    """Create `folder`. An error names the variable `name`, which chooses another place."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"Cannot create the folder {folder}: {error.strerror}.",
            f"Set {name} to a folder that you may write.",
        ) from error
