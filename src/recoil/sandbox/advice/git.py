"""Advice for a Git command that the sandbox stopped."""

import os
import re
from pathlib import Path

from recoil.model.notices import sandbox as sandbox_notices
from recoil.sandbox.advice.failure import Advice, Failure, blocked
from recoil.sandbox.consent import is_too_wide
from recoil.sandbox.git_settings import HIDDEN_FILTER
from recoil.sandbox.layout import Level, level_of
from recoil.sandbox.resolved_access import ResolvedAccess

_NO_REPOSITORY = re.compile(r"not a git repository|\.git\b.{0,40}Permission denied", re.I)
# Git can print this and still exit with 0, as `git checkout --track` does.
_SETTINGS_UNWRITTEN = re.compile(
    r"could not (write|commit|lock) config file .*config: (Device or resource busy|Read-only)"
)
_HIDDEN_FILTER = re.compile(rf"^{re.escape(HIDDEN_FILTER)} (/.+)$", re.MULTILINE)


def about_git(failure: Failure, resolved: ResolvedAccess) -> Advice:
    messages = failure.messages
    if hidden := _HIDDEN_FILTER.search(messages):
        return blocked("git_filter", hidden[1], resolved, "read")
    if _SETTINGS_UNWRITTEN.search(messages):
        return sandbox_notices.git_controls_closed()
    if _NO_REPOSITORY.search(messages):
        # With `.git` alone Git takes the rest for deleted, so the whole work tree is better.
        root = next(filter(_is_work_tree, (failure.cwd, *failure.cwd.parents)), None)
        if root and level_of(root, resolved.for_code) == Level.HIDDEN:
            if is_too_wide(root):
                return blocked("history", root, resolved, "read", root / ".git")
            return blocked("repository", root, resolved, "read")
    return None


def _is_work_tree(folder: Path) -> bool:
    return os.path.exists(folder / ".git")
