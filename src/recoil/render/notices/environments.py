"""The words for environments, their packages and .env files."""

import shlex
from collections.abc import Sequence

from recoil.base.text import shorten_list
from recoil.model.notices import calls as call_notices
from recoil.model.notices import environments as kinds
from recoil.model.results import call_text
from recoil.render.notices import Wording, word

_RESTART = call_text("session", action="restart")


def _choose_environment(advice: str | None, known: Sequence[str]) -> str:
    advice = advice or word(kinds.create_environment())
    return f"{advice}. Known environments: {', '.join(known) or 'none'}."


def _missing_import(module: str, environment: str, package: str, known: bool) -> str:
    # A guess is marked as one, since a mistyped name may belong to a stranger's package.
    lead = f"It comes from {package}:" if known else "If that is its package's name:"
    install = word(call_notices.install_call(package=package))
    return f"{module} is not installed in {environment}. {lead} {install}."


WORDING: Wording = {
    kinds.needs_sync: lambda file, **project: (
        f"The project declares dependencies in {file} but has no environment, so this runs in the "
        f"shared default one. Use {call_text('packages', action='sync', **project)} to create its "
        "own."
    ),
    kinds.environment_created: (
        f"Created {{prefix}}. New sessions and scripts run in it; {_RESTART} moves a running "
        "session there."
    ),
    kinds.session_elsewhere: (
        f"The default session still runs in {{prefix}}; {_RESTART} moves it here."
    ),
    kinds.environment_moved: (
        'This session runs in {old}, and the project now uses {new}. session(action="restart") '
        "moves it there."
    ),
    kinds.missing_import: _missing_import,
    kinds.editable_hidden: lambda folder: (
        f"The environment imports from {folder}, which the sandbox cannot read. "
        f"The user can open it with: recoil allow read {shlex.quote(folder)}"
    ),
    kinds.manifest_unread: "This runs in the shared default environment. {cause} {next_step}",
    kinds.activation_failed: "The activate.d scripts of {name} failed ({printed}); correct them.",
    kinds.dotenv_unread: ".env was not loaded. {cause} {next_step}",
    kinds.dotenv_layered: lambda files: (
        f".env was not loaded, since it would override {shorten_list(files)}. Let the code load "
        "the files it needs, or ask the user for --dotenv on."
    ),
    kinds.dotenv_edited: lambda names: (
        f".env changed {shorten_list(names)} in os.environ, except where code has set its own "
        "value. Values that code has already read stay as they were."
    ),
    kinds.variables_absent: lambda names: (
        f"Code is allowed {shorten_list(names)}, but the client gave the server no value. Ask the "
        "user to set it where the client starts, and to run recoil setup again with --pass-env."
    ),
    kinds.dotenv_too_long: ".env was not loaded: shorten it to {kibibytes} KiB.",
    kinds.dotenv_skipped: lambda lines: (
        f"Skipped line {shorten_list(lines)} of .env: write it as NAME=value."
    ),
    kinds.other_uv: "The project asks for uv {required}. Recoil used its own, {used}.",
    kinds.not_removed: lambda names: f"Not installed, so not removed: {shorten_list(names)}.",
    kinds.not_in_conda: lambda names: f"No conda channel has {shorten_list(names)}; used uv.",
    kinds.manifest_saved: lambda files: f"Saved in {' and '.join(files)}.",
    kinds.manifest_unchanged: "{file} needed no change.",
    kinds.environment_file_unchanged: "sync reads {file}, which save does not edit. Edit it too.",
    kinds.saved_without_hashes: (
        "What was saved has no hashes, unlike the rest: compile the file again."
    ),
    kinds.lock_outdated: "{file} is now out of date. {cause} {next_step}",
    kinds.choose_environment: _choose_environment,
    kinds.create_environment: "Create it with the environments tool",
    kinds.create_to_install: "Create an environment with the environments tool, and install there.",
    kinds.create_own_environment: (
        "Create your own with the environments tool, and name it as `environment`."
    ),
    kinds.start_manifest: 'Use action="install" with save=true to start one.',
}
