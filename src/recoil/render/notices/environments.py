"""Notices and next steps about environments, edited modules, and a project's tools and files."""

import shlex
from collections.abc import Callable, Iterable, Sequence

from recoil.model.notices import notice
from recoil.model.results import call_text
from recoil.render.notices import Wording, word

_MAX_NAMES = 40
_RESTART = call_text("session", action="restart")
_RELOAD = call_text("session", action="reload")


def listed(names: Iterable[object]) -> str:
    shown = list(dict.fromkeys(map(str, names)))
    more = f" and {len(shown) - _MAX_NAMES} more" if len(shown) > _MAX_NAMES else ""
    return ", ".join(shown[:_MAX_NAMES]) + more


def _package_changed(name: str, loaded: str, now: str | None) -> str:
    change = f"is now {now}" if now else "was uninstalled"
    return (
        f"{name} {change}, but this session has {loaded} loaded. "
        f"Call {_RESTART} to take up the change."
    )


def _reloaded(modules: Sequence[str], recomputed: Sequence[str], limits: Sequence[str]) -> str:
    parts = [f"Reloaded {listed(modules)}."] if modules else []
    if recomputed:
        parts.append(f"Set anew: {listed(recomputed)}.")
    if limits:
        parts.append(f"Not updated: {'; '.join(limits)}. Make those again, or call {_RESTART}.")
    return " ".join(parts) or "No loaded module has been edited."


def _no_test_results(code: int) -> str:
    how = f"was ended by signal {-code}" if code < 0 else f"ended with exit status {code}"
    return f"The test run {how} and left no results. Its own output is above."


def _tests_dotenv(given: Sequence[str], withheld: Sequence[str]) -> str:
    parts = [f"The tests got from .env: {listed(given)}."] if given else []
    if withheld:
        parts.append(f"Withheld from .env, since the tests have their own: {listed(withheld)}.")
    return " ".join(parts)


def _choose_environment(advice: str | None, known: Sequence[str]) -> str:
    advice = advice or word(notice("create_environment"))
    return f"{advice}. Known environments: {', '.join(known) or 'none'}."


def _naming_python(sentence: str) -> Callable[[], str]:
    return lambda: sentence.format(word(notice("python_tool")))


WORDING: Wording = {
    "needs_sync": lambda file, **project: (
        f"The project declares dependencies in {file} but has no environment, so this runs in the "
        f"shared default one. Use {call_text('packages', action='sync', **project)} to create its "
        "own."
    ),
    "environment_created": (
        f"Created {{prefix}}. New sessions and scripts run in it; {_RESTART} moves a running "
        "session there."
    ),
    "session_elsewhere": f"The default session still runs in {{prefix}}; {_RESTART} moves it here.",
    "pytest_missing": (
        "pytest is not in this environment, so only unittest cases ran. "
        "For other tests, add it with `packages install`."
    ),
    "black_missing": (
        "The project has settings for black, which is not in its environment, so ruff ran. "
        "For black itself, use `packages sync` or `packages install`."
    ),
    "settings_hidden": lambda file, folder: (
        f"This ran without {file}, which the sandbox hides. "
        f"The user can open it with: recoil allow read {shlex.quote(folder)}"
    ),
    "editable_hidden": lambda folder: (
        f"The environment imports from {folder}, which the sandbox cannot read. "
        f"The user can open it with: recoil allow read {shlex.quote(folder)}"
    ),
    "manifest_unread": "This runs in the shared default environment. {cause} {next_step}",
    "activation_failed": "The activate.d scripts of {name} failed ({printed}); correct them.",
    "dotenv_unread": ".env was not loaded. {cause} {next_step}",
    "dotenv_too_long": ".env was not loaded: shorten it to {kibibytes} KiB.",
    "dotenv_skipped": lambda lines: (
        f"Skipped line {listed(lines)} of .env: write it as NAME=value."
    ),
    "not_removed": lambda names: f"Not installed, so not removed: {listed(names)}.",
    "not_in_conda": lambda names: f"No conda channel has {listed(names)}; used uv.",
    "manifest_saved": lambda files: f"Saved in {' and '.join(files)}.",
    "manifest_unchanged": "{file} needed no change.",
    "environment_file_unchanged": "sync reads {file}, which save does not edit. Edit it too.",
    "saved_without_hashes": (
        "What was saved has no hashes, unlike the rest: compile the file again."
    ),
    "lock_outdated": "{file} is now out of date. {cause} {next_step}",
    "kept_crlf": "The file has CRLF line ends, so the new text got them too.",
    "fixes_available": "Pass fix=true to apply the fixes.",
    "nothing_formatted": "No file was changed, since fix is false.",
    "no_tests": "No test was found. Check `paths` and `args`.",
    "no_test_results": _no_test_results,
    "command_ended": "{label} {how}.",
    "tests_dotenv": _tests_dotenv,
    "package_changed": _package_changed,
    "stale_modules": lambda modules: (
        f"Edited since it was imported: {listed(modules)}. The session still has the old code; "
        f"{_RELOAD} updates it."
    ),
    "reloaded": _reloaded,
    "reload_failed": "Nothing was reloaded, because of {error}.",
    "not_installed": lambda names: (
        f"not installed: {listed(names)} (`packages sync` installs them)"
    ),
    # The next steps of errors.
    "choose_environment": _choose_environment,
    "create_environment": "Create it with the environments tool",
    "create_to_install": "Create an environment with the environments tool, and install there.",
    "create_own_environment": (
        "Create your own with the environments tool, and name it as `environment`."
    ),
    "start_manifest": 'Use action="install" with save=true to start one.',
    "list_project": "Paths are relative to the project; `files list` shows what is there.",
    "list_folder": "Name a file in it; `files list` shows them.",
    "read_parent": "Check which part of the path is a file; `files read` reads one.",
    "python_tool": "`python`",
    "keep_secret": _naming_python(
        "Append the new lines only, or edit the file with {}, which sees the real value."
    ),
    "write_bytes": _naming_python("Remove it, or write the bytes with {}."),
    "open_in_python": _naming_python("Open it with {}."),
    "not_utf8": _naming_python(
        "\ufffd stands for bytes that are not UTF-8. Edit such a file with {}."
    ),
    "scale_image": _naming_python(
        "In {}, end a cell with PIL.Image.open(path), which shows it scaled down."
    ),
}
