"""Which clients to configure, and what the agent's code may use."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from recoil.cli.setup.clients import Client, clients_named, known_clients
from recoil.cli.setup.dialog import Dialog
from recoil.config import layers
from recoil.config.location import check_project
from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.detect import choose_sandbox

_SWITCHES = {"y": "on", "yes": "on", "n": "off", "no": "off", "none": "off"}


def checked_flags(given: Mapping[str, object]) -> dict[str, object]:
    """Check the settings in `given`, and return them with their paths made absolute."""
    if "http" in given:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            "Setup registers a server that the client starts on stdio, so --http does not apply.",
            "Run recoil serve --http yourself, and give the client its URL.",
        )
    # The server expands env:NAME, whose value may be a secret that no file should hold.
    literal = {key: value for key, value in given.items() if not layers.has_reference(value)}
    values = layers.from_given(literal).values
    if "project" in values:
        check_project(values["project"], "--project")
    return {**given, **{key: _as_text(value) for key, value in values.items()}}


def choose_clients(dialog: Dialog, project: Path | None) -> list[Client]:
    known = known_clients()
    found = [client for client in known if client.is_installed() or _is_used_in(client, project)]
    for number, client in enumerate(known, 1):
        dialog.say(f"  {number}  {client.title:<15} {'found' if client in found else '-'}")

    def read(answer: str) -> list[Client]:
        if answer.lower() in ("all", "y", "yes"):
            return found
        names = {str(number): client.name for number, client in enumerate(known, 1)}
        words = answer.replace(",", " , ").split()
        return clients_named(" ".join(f",{names[w]}," if w in names else w for w in words))

    default = ", ".join(client.name for client in found) or "none"
    if chosen := dialog.ask("Clients to configure, by number or name", default, read) or found:
        return chosen
    raise RecoilError(
        ErrorCode.ENV_ERROR,
        "No MCP client was found.",
        f"Name one with --client: {', '.join(client.name for client in known)}.",
    )


def choose_access(dialog: Dialog, given: Mapping[str, object], again: bool) -> dict[str, object]:
    """Ask about the folders and the network that `given` leaves open, and add the answers.

    If Recoil is being registered `again`, an empty answer keeps the present setting.
    """
    answers = dict(given)
    if "project" not in given:
        default = "as now" if again else "the one the client starts it in"
        answers["project"] = dialog.ask("Folder where code runs and may write", default, _folder)
    for key, verb in (("allow_read", "read"), ("allow_write", "read and write")):
        if key not in given:
            answers[key] = _ask_paths(dialog, verb, "as now" if again else "none") or None
    if "network" not in given:
        question = "Network for the code: off, on, or hosts such as example.com,localhost:5432"
        answers["network"] = dialog.ask(question, "as now" if again else "off", _network)
    return {key: value for key, value in answers.items() if value is not None}


def wants_hooks(dialog: Dialog, clients: Sequence[Client]) -> bool:
    titles = " and ".join(client.title for client in clients)
    question = f"Add hooks, so that shell commands and edits by {titles} can be undone too?"
    return dialog.confirm(question, default=False, needs_answer=False)


def must_turn_sandbox_off(dialog: Dialog, mode: str) -> bool:
    """True only if `mode` does not work here and the user agrees to do without. Never unasked."""
    try:
        asyncio.run(choose_sandbox(mode))
    except RecoilError as error:
        if dialog.unattended or mode != "auto":
            raise
        dialog.warn(error.cause)
        question = "Write --sandbox off, so that the agent's code runs with all your own rights?"
        if not dialog.confirm(question, default=False):
            raise
        return True
    return False


def _is_used_in(client: Client, project: Path | None) -> bool:
    """Whether the project has the client's last file. VS Code shares its first with Claude Code."""
    places = client.places_in(project)[-1:]
    return any(os.path.lexists(place.path) for place in places)


def _ask_paths(dialog: Dialog, verb: str, default: str) -> tuple[str, ...]:
    paths: list[str] = []
    ask = partial(dialog.ask, f"Another folder that code may {verb}", read=_existing)
    while path := ask("no more" if paths else default):
        paths.append(path)
    return tuple(dict.fromkeys(paths))


def _existing(answer: str) -> str:
    # A terminal quotes or escapes the path of a folder that is dropped on it.
    for spelling in (answer, answer.strip("'\""), answer.replace("\\ ", " ")):
        if spelling and os.path.exists(path := os.path.expanduser(spelling)):
            return os.path.abspath(path)
    cause = f"{answer} does not exist."
    raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Give a folder's path, or press Enter.")


def _folder(answer: str) -> object:
    return checked_flags({"project": _existing(answer)})["project"]


def _network(answer: str) -> object:
    return checked_flags({"network": _SWITCHES.get(answer.lower(), answer)})["network"]


def _as_text(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_as_text, value))
    return os.path.abspath(value) if isinstance(value, Path) else value
