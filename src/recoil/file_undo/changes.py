"""The net change that a run of entries made, as a user would list it."""

import stat
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from recoil.file_undo.net import Node, net_nodes
from recoil.file_undo.steps import Entry
from recoil.file_undo.versions import Version, is_file, is_folder, may_differ, same_content
from recoil.kernel import database_files

ChangeKind = Literal["created", "overwritten", "changed", "renamed", "deleted"]


@dataclass(frozen=True)
class Change:
    """The net change to one path. "changed" is for new metadata, or for text added at the end."""

    # A folder's path ends in a slash.
    path: str
    kind: ChangeKind
    # False if the old contents could not be kept.
    kept: bool = True
    # Where a renamed file or folder went.
    to: str | None = None
    before: Version | None = field(default=None, compare=False)
    after: Version | None = field(default=None, compare=False)
    # The ids of the steps that touched the path, oldest first.
    steps: tuple[str, ...] = field(default=(), compare=False)


def summarize(entries: Iterable[Entry]) -> list[Change]:
    """The changes, by path. Temporary files and the side effects of reading are left out."""
    nodes = [
        node
        for node in net_nodes(entry for entry in entries if not entry.is_temporary)
        if not all(entry.is_incidental for entry in node.entries)
    ]
    arrived = {node.after.stamp: node for node in nodes if node.after and is_file(node.after)}
    changes: list[Change] = []
    arrivals = set()
    for node in nodes:
        before, after = node.before, node.after
        if node.is_moved and is_folder(before) and is_folder(after):
            changes.append(_change(node, node.old_path, "renamed", to=f"{node.path}/"))
        if before and after is None and is_file(before) and before.stamp in arrived:
            arrivals.add(new := arrived[before.stamp].path)
            changes.append(_change(node, node.old_path, "renamed", to=new))
        elif kind := _kind(before, after, node.entries):
            changes.append(_change(node, node.old_path if after is None else node.path, kind))
    changes = [each for each in changes if not (each.kind == "created" and each.path in arrivals)]
    logs = {node.path for node in nodes if node.entries[0].is_database_log}
    return _with_logs_as_databases(_with_replacements_joined(changes), logs)


def worth_listing(changes: Sequence[Change]) -> Sequence[Change]:
    """The changes without a commit's many new Git objects, unless those are all there is."""
    others = [
        each
        for each in changes
        if each.kind != "created" or "/.git/objects/" not in f"/{each.path}"
    ]
    return others or changes


def outermost(paths: Iterable[str]) -> list[str]:
    """The paths, without what lies in a folder that is among them, or in a repository's store."""
    names: list[str] = []
    folder = ""
    for path in sorted(set(paths)):
        top, git, inner = path.partition(".git/")
        is_in_store = bool(inner) and top[-1:] in ("", "/")
        path = top + git if is_in_store else path
        if not (folder and path.startswith(folder)):
            names.append(f"files in {path}" if is_in_store else path)
            folder = path if path.endswith("/") else ""
    return names


def _change(node: Node, path: str, kind: ChangeKind, to: str | None = None) -> Change:
    slash = "/" if is_folder(node.before or node.after) else ""
    kept = kind == "renamed" or not node.entries[0].is_lost
    steps = tuple(dict.fromkeys(entry.step for entry in node.entries))
    return Change(path + slash, kind, kept, to, node.before, node.after, steps)


def _kind(
    before: Version | None, after: Version | None, entries: Sequence[Entry]
) -> ChangeKind | None:
    if not may_differ(before, after):
        return None
    if before is None or after is None:
        return "created" if before is None else "deleted"
    if stat.S_IFMT(before.mode) != stat.S_IFMT(after.mode):
        return "overwritten"
    is_intact = same_content(before, after) and (
        bool(before.digest) or is_folder(before) or all(entry.is_in_place for entry in entries)
    )
    return "changed" if is_intact or all(entry.is_appended for entry in entries) else "overwritten"


def _with_replacements_joined(changes: list[Change]) -> list[Change]:
    """Join a deletion and a creation at one path, which a folder renamed onto another leads to."""
    deleted = {each.path: each for each in changes if each.kind == "deleted"}
    created = {each.path: each for each in changes if each.kind == "created"}
    both = deleted.keys() & created.keys()
    joined = [each for each in changes if each.path not in both or each.kind == "renamed"]
    for path in both:
        old, new = deleted[path], created[path]
        if may_differ(old.before, new.after):
            steps = tuple(dict.fromkeys(old.steps + new.steps))
            joined.append(Change(path, "overwritten", old.kept, None, old.before, new.after, steps))
    return joined


def _with_logs_as_databases(changes: list[Change], logs: Collection[str]) -> list[Change]:
    """Show a write to a database's log as a write to the database, and sort by path."""
    by_path = {(each.path, each.kind == "renamed"): each for each in changes}
    for log in [each for each in changes if each.path in logs and each.kind != "renamed"]:
        database = database_files.database_of(log.path)
        if log.kind != "deleted":
            as_database = Change(database, "overwritten", log.kept, steps=log.steps)
            by_path.setdefault((database, False), as_database)
        # A log that is deleted alone takes its commits with it, so that change stays in the list.
        if (database, False) in by_path:
            del by_path[log.path, False]
    return [by_path[key] for key in sorted(by_path)]
