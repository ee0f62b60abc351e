"""Bringing a live kernel in line with changed settings, without replacing the kernel."""

from dataclasses import replace

from recoil.environments.resolver import ResolvedEnvironment
from recoil.processes.channel import Message
from recoil.processes.launch import InterpreterSpec
from recoil.sandbox.policy import Policy
from recoil.sessions.memory.kernel import Kernel
from recoil.sessions.services import Services

_ANSWER_SECONDS = 30


async def follow_in_place(
    services: Services, kernel: Kernel, prepared: ResolvedEnvironment
) -> bool:
    """Widen the kernel's sandbox and update its variables. False if it needs a new sandbox.

    A right that is taken away always needs one, since open files and connections would keep it.
    """
    before, after = kernel.origin.prepared.launch, prepared.launch
    sandbox = kernel.process.keeper.sandbox
    is_wider = before.policy != after.policy or sandbox.is_widened
    variables = _changed_variables(before, after)
    old, new = kernel.origin.settings, services.settings
    if {*old.pass_env, *old.env} - {*new.pass_env, *new.env}:
        return False
    if is_wider and new.sandbox != "off":
        if _fixed_part(before.policy) != _fixed_part(after.policy):
            return False
        if not await services.launcher.widen(sandbox, after):
            return False
    if is_wider or variables:
        request: Message = {"op": "follow_grants", "variables": variables}
        request["proxy_variables"] = sandbox.proxy_variables
        # A fork's root is a copy of the sandbox's mounts, so it is made again.
        root = [await kernel.origin.root.open(sandbox)] if kernel.origin.root and is_wider else []
        reply = await kernel.request_within(_ANSWER_SECONDS, request, descriptors=root)
        if not reply["followed"]:
            return False
        kernel.origin = replace(kernel.origin, prepared=prepared)
    kernel.origin = replace(kernel.origin, settings=new)
    return True


async def running_threads(kernel: Kernel) -> list[str]:
    """Words for each of the user's threads that would end with `kernel`."""
    reply = await kernel.request_within(_ANSWER_SECONDS, {"op": "thread_names"})
    return [f"thread {str(name)!r}" for name in reply["threads"]]


def _fixed_part(policy: Policy) -> Policy:
    return replace(policy, read=(), write=(), network="")


def _changed_variables(
    before: InterpreterSpec, after: InterpreterSpec
) -> dict[str, list[str | None]]:
    old, new = dict(before.variables), dict(after.variables)
    values = {name: [old.get(name), new.get(name)] for name in old | new}
    return {name: pair for name, pair in values.items() if pair[0] != pair[1]}
