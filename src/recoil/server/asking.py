"""Asking the user, through their client, to allow what the sandbox has just blocked."""

import asyncio
from dataclasses import replace

from recoil.core import RuntimeCore
from recoil.errors import RecoilError
from recoil.model.notices import Notice, failure
from recoil.model.notices import sandbox as sandbox_notices
from recoil.model.results import Result
from recoil.render.notices import word
from recoil.render.replies import with_notices
from recoil.sandbox import consent
from recoil.server.tool import Ask, current_ask

_CHOICES = {
    "session": "Yes, for this session",
    "project": "Yes, always for this project",
    "no": "No",
}


async def follow_up(runtime: RuntimeCore, result: Result, code: object) -> Result:
    """Ask the user about what the sandbox blocked, and put the answer in place of the advice.

    Also add the sandbox's remarks on paths and ports that `result` or `code` names.
    """
    facts = [*result.facts]
    blocked = [fact for fact in facts if fact.is_a(sandbox_notices.blocked)]
    ask = current_ask.get() if runtime.settings.ask else None
    if blocked and ask and (answer := await _settle(runtime, blocked[-1], ask)):
        facts = [*(fact for fact in facts if fact != blocked[-1]), answer]
        result = with_notices(result, facts, runtime.settings.max_output_chars)
    if result.session and (remarks := runtime.access.remarks(result.output, code)):
        said = (runtime.masker.mask(word(remark)) for remark in remarks)
        result = replace(result, notices=(*result.notices, *said))
    return result


async def _settle(runtime: RuntimeCore, blocked: Notice, ask: Ask) -> Notice | None:
    configuration, project = runtime.configuration, runtime.settings.project
    kind, value = str(blocked.fields.get("kind")), str(blocked.fields.get("value"))
    asked = runtime.access.asked
    if (kind, value) in asked or not consent.may_offer(configuration.paths, kind, value):
        return None
    asked.add((kind, value))
    action = f"{consent.ACTIONS[kind]} {value}"
    # A cluster's nodes know only what is stored.
    choices = {k: v for k, v in _CHOICES.items() if k != "session" or not runtime.settings.ray}
    question = f"Recoil's sandbox stopped code in {project}. Let it {action}?"
    if consent.needs_new_sandbox(kind, value, runtime.shared.sandbox.name):
        question += f" {consent.COST_OF_A_MOVE}"
    choice = None
    try:
        choice = await ask(question, choices)
    except TimeoutError:
        asked.discard((kind, value))
    except asyncio.CancelledError:
        asked.discard((kind, value))  # The client gave up first, so a later answer is dropped.
        raise
    finally:
        status = "success" if choice in ("session", "project") else "rejected"
        runtime.shared.audit.record(
            "ask",
            status,
            action=f"allow {kind}",
            value=value,
            project=project,
            answer=choice or "none",
        )
    if choice == "no":
        return sandbox_notices.user_refused(action=action)
    if choice is None or not consent.may_offer(configuration.paths, kind, value):
        return None
    try:
        if choice == "project":
            consent.store(configuration.paths, project, kind, value, via="client")
        else:
            configuration.allow_until_exit(kind, value)
    except RecoilError as error:
        return failure(error)
    configuration.refresh()
    return sandbox_notices.user_allowed(action=action)
