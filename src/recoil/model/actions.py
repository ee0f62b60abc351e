"""From the name of an action and its arguments to a command."""

from collections.abc import Collection, Mapping
from dataclasses import MISSING, fields
from typing import Any

from recoil.errors import ErrorCode, RecoilError
from recoil.model.commands import ACTIONS, Command


def command_for(action: str, given: Mapping[str, Any], **defaults: Any) -> Command[Any]:
    """Make the action's command from the arguments that the caller has given.

    `defaults` fill in the fields that the command has and the caller has left out.
    """
    kind = ACTIONS[action]
    known = {each.name: each for each in fields(kind)}
    if not kind.read_only:
        refuse_unused(action, given, known)
    values = {name: value for name, value in {**defaults, **given}.items() if name in known}
    for name, each in known.items():
        if name not in values and each.default is each.default_factory is MISSING:
            raise missing_argument(action, name)
    return kind(**values)


def refuse_unused(action: str, given: Collection[str], used: Collection[str]) -> None:
    """Refuse arguments that an action would ignore, since the caller meant something else."""
    if unused := [f"`{name}`" for name in given if name not in used]:
        advice = "Leave it out"
        if "name" in given and "name" not in used:
            advice = "Give a session's name as `session`; otherwise leave it out"
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"The {action} action does not use {' or '.join(unused)}, so nothing was done.",
            f"{advice}, and call again.",
        )


def missing_argument(action: str, name: str) -> RecoilError:
    cause = f"The {action} action needs `{name}`."
    return RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Add it and call again.")
