"""The words for a project's tests, linter and formatter."""

import shlex
from collections.abc import Sequence

from recoil.base.text import shorten_list
from recoil.model.notices import projects as kinds
from recoil.render.notices import Wording


def _no_test_results(code: int) -> str:
    how = f"was ended by signal {-code}" if code < 0 else f"ended with exit status {code}"
    return f"The test run {how} and left no results. Its own output is above."


def _tests_dotenv(given: Sequence[str], withheld: Sequence[str]) -> str:
    parts = [f"The tests got from .env: {shorten_list(given)}."] if given else []
    if withheld:
        parts.append(
            f"As in a shell, the tests did not get {shorten_list(withheld)} from .env. "
            "If they need that, ask the user for --dotenv on."
        )
    return " ".join(parts)


WORDING: Wording = {
    kinds.pytest_missing: (
        "pytest is not in this environment, so only unittest cases ran. "
        "For other tests, add it with `packages install`."
    ),
    kinds.black_missing: (
        "The project has settings for black, which is not in its environment, so ruff ran. "
        "For black itself, use `packages sync` or `packages install`."
    ),
    kinds.settings_hidden: lambda file, folder: (
        f"This ran without {file}, which the sandbox hides. "
        f"The user can open it with: recoil allow read {shlex.quote(folder)}"
    ),
    kinds.fixes_available: "Pass fix=true to apply the fixes.",
    kinds.nothing_formatted: "No file was changed, since fix is false.",
    kinds.no_tests: "No test was found. Check `paths` and `args`.",
    kinds.no_test_results: _no_test_results,
    kinds.command_ended: "{label} {how}.",
    kinds.tests_dotenv: _tests_dotenv,
}
