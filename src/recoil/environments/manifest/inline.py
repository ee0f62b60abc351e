"""The inline metadata of a script (PEP 723)."""

from dataclasses import dataclass

from recoil.base.safe_files import load_toml
from recoil.environments.reading import Table, strings, table
from recoil.errors import ErrorCode, RecoilError

_OPENING = "# /// script"
_CLOSING = "# ///"


@dataclass(frozen=True)
class InlineMetadata:
    """The dependencies, Python versions and uv settings that a script declares."""

    dependencies: tuple[str, ...]
    requires_python: str | None
    uv_settings: Table
    # Whether the project's environment is to serve, if it has exactly these versions.
    prefers_project: bool


def has_metadata(source: str) -> bool:
    return _OPENING in source and bool(_blocks(source))


def read_metadata(source: str) -> InlineMetadata | None:
    blocks = _blocks(source) if _OPENING in source else []
    if not blocks:
        return None
    if len(blocks) > 1:
        raise _invalid("there is more than one block")
    try:
        stated = load_toml(blocks[0])
    except ValueError as error:
        raise _invalid(str(error)) from error
    dependencies, pythons = stated.get("dependencies", []), stated.get("requires-python")
    if strings(dependencies) != dependencies:
        raise _invalid("dependencies must be a list of strings")
    if not isinstance(pythons, str | None):
        raise _invalid("requires-python must be a string")
    prefers_project = table(stated, "tool", "recoil").get("prefer-project-environment") is True
    return InlineMetadata(
        tuple(dependencies), pythons, table(stated, "tool", "uv"), prefers_project
    )


def _blocks(source: str) -> list[str]:
    """A block runs to the last closing line among the comments that follow its opening."""
    blocks: list[str] = []
    body: list[str] | None = None
    for line in [*source.removeprefix("\ufeff").splitlines(), ""]:
        line = line.rstrip()
        if body is None:
            body = [] if line == _OPENING else None
        elif line == "#" or line.startswith("# "):
            body.append(line)
        else:
            if _CLOSING in body:
                end = len(body) - 1 - body[::-1].index(_CLOSING)
                blocks.append("\n".join(comment[2:] for comment in body[:end]))
            body = None
    return blocks


def _invalid(reason: str) -> RecoilError:
    return RecoilError(
        ErrorCode.INVALID_ARGUMENT,
        f"The script's `{_OPENING}` block is not valid: {reason}.",
        "Correct the block, or remove it.",
    )
