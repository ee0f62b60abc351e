"""Requirements as the agent gives them. Each is parsed, and none can become an option."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from recoil.environments.installed.distributions import canonical
from recoil.environments.reading import path_of_url
from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.access import Access

MAX_REQUIREMENTS = 500
MAX_REQUIREMENT_CHARS = 2000

_EDITABLE = re.compile(r"(?:-e|--editable)[ =]\s*")
_EXTRAS = re.compile(r"\[[\w.,\s-]*\]$")
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_URL = re.compile(r"(git\+)?(https?|ssh)://\S+")


@dataclass(frozen=True)
class RequestedPackage:
    """A package from an index or a URL (`requirement`), from a local `path`, or both."""

    requirement: Requirement | None
    path: Path | None = None
    extras: str = ""
    editable: bool = False

    @property
    def name(self) -> str | None:
        return canonical(self.requirement.name) if self.requirement else None

    @property
    def line(self) -> str:
        """The package as a line of a requirements file."""
        if self.path is None:
            return str(self.requirement)
        named, url = self.requirement, self.path.as_uri()
        marker = f" ; {named.marker}" if named and named.marker else ""
        if named and not self.editable:
            return f"{named.name}{self.extras} @ {url}{marker}"
        return f"{'-e ' if self.editable else ''}{url}{self.extras}{marker}"


def parse(text: str, access: Access) -> RequestedPackage:
    text = text.strip()
    _require_plain(text)
    editable = _EDITABLE.match(text)
    body = text[editable.end() :] if editable else text
    if body.startswith("-"):
        raise _invalid(text, "it is an option", "Set indexes in your own uv or pip settings.")
    if _URL.fullmatch(body):
        raise _invalid(text, "a URL needs a name", f"Write it as NAME @ {body[:200]}.")
    if _is_path(body) or (editable and "@" not in body):  # A bare word after -e is a folder.
        location = _EXTRAS.sub("", body)
        extras = body.removeprefix(location).replace(" ", "")
        return RequestedPackage(None, _local(location, access), extras, bool(editable))
    requirement = _requirement(body)
    if requirement.url is None or _URL.fullmatch(requirement.url):
        if editable:
            raise _invalid(text, "only a local folder can be editable", "Leave out -e.")
        return RequestedPackage(requirement)
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    if requirement.url.startswith("git+file:"):
        _local(requirement.url.removeprefix("git+").partition("@")[0], access)
        return RequestedPackage(requirement)
    return RequestedPackage(requirement, _local(requirement.url, access), extras, bool(editable))


def parse_names(texts: Sequence[str]) -> list[str]:
    """The normalised name in each requirement."""
    return list(dict.fromkeys(canonical(_requirement(text.strip()).name) for text in some(texts)))


def some(texts: Sequence[str]) -> Sequence[str]:
    """Return `texts`, or raise INVALID_ARGUMENT if there are none or too many."""
    if not 0 < len(texts) <= MAX_REQUIREMENTS:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"packages holds {len(texts)} names.",
            f'Give 1 to {MAX_REQUIREMENTS}, such as packages=["pandas"].',
        )
    return texts


def _requirement(text: str) -> Requirement:
    _require_plain(text)
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError, SyntaxError, ValueError) as error:
        advice = 'Give one for each package, such as "pandas>=2", "./lib" or "-e ./lib".'
        raise _invalid(text, str(error).partition("\n")[0], advice) from error
    _require_plain(str(requirement))  # A marker's escapes can spell a line break.
    return requirement


def _require_plain(text: str) -> None:
    if len(text) > MAX_REQUIREMENT_CHARS:
        raise _invalid(text, f"it is over {MAX_REQUIREMENT_CHARS} characters", "Shorten it.")
    # The installer would fill ${NAME} in from its own variables, which hold the index's password.
    if not text.replace("\t", " ").isprintable() or "${" in text:
        raise _invalid(text, "it holds a control character or ${", "Give one plain requirement.")


def _is_path(text: str) -> bool:
    if text.startswith((".", "/", "~", "file:")):
        return True
    head = re.split("[@;]", text)[0]
    return "/" in head or "\\" in head or _EXTRAS.sub("", head).endswith(_ARCHIVES)


def _local(location: str, access: Access) -> Path:
    given = path_of_url(location) if location.startswith("file:") else location
    path = access.resolve(given)
    if not os.path.exists(path):
        raise _invalid(location, f"{path} does not exist", "Give a project folder, wheel or sdist.")
    return path


def _invalid(text: str, reason: str, next_step: str) -> RecoilError:
    cause = f"{text[:200]!r} is not a requirement: {reason}."
    return RecoilError(ErrorCode.INVALID_ARGUMENT, cause, next_step)
