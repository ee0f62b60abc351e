"""Which of a step's changes destroyed something that Git could not bring back."""

import hashlib
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from recoil.errors import RecoilError
from recoil.file_undo.changes import Change
from recoil.file_undo.compare.listing import folders_above
from recoil.file_undo.history import FileHistory
from recoil.file_undo.scope import is_rebuildable
from recoil.file_undo.versions import Version, is_file

_GIT_SECONDS = 5
# Files beyond this many bytes in all are not hashed, and count as unknown to Git.
_MAX_HASHED_BYTES = 256 << 20
_HASHES = {40: "sha1", 64: "sha256"}


def losses(history: FileHistory, changes: Sequence[Change]) -> list[Change]:
    """The deletions and overwrites of what Git has no copy of, with their deleted folders."""
    is_repository_gone = any(c.kind == "deleted" and c.path.endswith("/.git/") for c in changes)
    destroyed = [
        change
        for change in changes
        if change.kind == "deleted"
        or (change.kind == "overwritten" and not is_rebuildable(change.path))
        if is_repository_gone or "/.git/" not in change.path
    ]
    # A change with no version before is a commit to a database's log.
    files = [
        c for c in destroyed if not c.before or not c.kept or (is_file(c.before) and c.before.size)
    ]
    has_git_run = any("/.git/" in change.path for change in changes)
    in_git = _known_to_git(history, files, in_any_commit=has_git_run)
    lost = {change.path for change in files} - in_git
    lost |= {f"{folder}/" for path in lost for folder in folders_above(path)}
    return [change for change in destroyed if change.path in lost]


def _known_to_git(
    history: FileHistory, files: Sequence[Change], *, in_any_commit: bool
) -> set[str]:
    """The paths whose old contents are in Git's index or in HEAD.

    With `in_any_commit`, any object counts, since a checkout or a reset has moved both.
    """
    project, known = str(history.project), set[str]()
    old = {c.path: c.before for c in files if c.before and c.kept and c.path.isprintable()}
    names = [f"{place}:.{path[len(project) :]}" for path in old for place in ("", "HEAD")]
    found = _objects(project, ["HEAD", *names]) if old else {}
    if not found:
        return known
    algorithm, budget = _HASHES[len(next(iter(found.values()))[0])], _MAX_HASHED_BYTES
    others: dict[str, str] = {}
    with suppress(OSError, RecoilError), history.folder.open() as (_, contents):
        for path, version in old.items():
            objects = [found.get(f"{place}:.{path[len(project) :]}") for place in ("", "HEAD")]
            is_candidate = in_any_commit or any(
                each and each[1] == version.size for each in objects
            )
            if is_candidate and (budget := budget - version.size) >= 0:
                blob = hashlib.new(algorithm, _header(version), usedforsecurity=False)
                for chunk in contents.read(version.digest, version.size):
                    blob.update(chunk)
                if (blob.hexdigest(), version.size) in objects:
                    known.add(path)
                elif in_any_commit:
                    others[path] = blob.hexdigest()
    present = _objects(project, list(others.values())) if others else {}
    return known | {path for path, name in others.items() if name in present}


def _header(version: Version) -> bytes:
    return b"blob %d\0" % version.size


def _objects(project: str, names: Sequence[str]) -> dict[str, tuple[str, int]]:
    """The id and the size of each object that Git has under these names."""
    # The two settings keep a repository from running a program or fetching anything.
    command = ["git", "-c", "core.fsmonitor=false", "-c", "protocol.allow=never", "-C", project]
    # The service's variables are those of the hook that started it, perhaps in another project.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        lines = subprocess.run(
            [*command, "cat-file", "--batch-check=%(objectname) %(objectsize)"],
            input=b"".join(os.fsencode(name) + b"\n" for name in names),
            capture_output=True,
            timeout=_GIT_SECONDS,
            env=variables | {"GIT_NO_LAZY_FETCH": "1"},
        ).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired):
        return {}
    answers = (line.decode(errors="replace").rpartition(" ") for line in lines)
    return {
        name: (identity, int(size))
        for name, (identity, _, size) in zip(names, answers, strict=False)
        if size.isdigit()
    }
