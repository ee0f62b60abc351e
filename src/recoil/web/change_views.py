"""The routes that show changed files: the Changes view, its folders and its diffs.

Three arguments choose the changes: `ids` has the ids of steps, `since` is a step's id or a span
such as "1h", and `fork` is the id of a session with its own files.
"""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from starlette.responses import Response

from recoil.daemon import control
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.history import with_unfinished_reverts
from recoil.file_undo.steps import Step
from recoil.html.documents import clock
from recoil.html.entries import cells_in_memory
from recoil.web.change_sets import ChangeSet
from recoil.web.comparison import compare
from recoil.web.listing import SessionRow
from recoil.web.page_request import PageRequest
from recoil.web.project_files import changes_of_fork

CHOICE = ("ids", "since", "fork")
_SPANS = {"1h": "The last hour", "24h": "The last 24 hours", "all": "All on record"}
_PAGE_STEPS = 60
_OFFERED_STARTS = 8


@dataclass(frozen=True)
class Choice:
    """The changes that a request has chosen."""

    changes: ChangeSet
    # Newest first. A fork's changes are not those of steps.
    steps: list[Step]
    # Arguments that choose the same changes again, also once time has passed.
    arguments: dict[str, str]


def chosen_steps(page: PageRequest) -> list[Step]:
    """The steps that `ids` or `since` names, newest first. It blocks."""
    steps = page.files.steps()
    if page.text("since"):
        start = _first_id(page.text("since"))
        return [step for step in steps if int(step.id, 16) >= start]
    ids = set(page.text("ids").split(","))
    return list(with_unfinished_reverts([step for step in steps if step.id in ids], steps).steps)


def choose(page: PageRequest) -> Choice:
    """It blocks."""
    if page.text("fork"):
        fork = chosen_fork(page)
        if fork.own_files is None:
            cause = f"The files of the fork {fork.name!r} are no longer kept."
            raise RecoilError(ErrorCode.FILE_ERROR, cause, "")
        return Choice(changes_of_fork(page.project.folder, fork.own_files), [], page.given("fork"))
    steps, since = chosen_steps(page), page.text("since")
    arguments = {"since": f"{_first_id(since):x}"} if since else page.given("ids")
    return Choice(page.files.changes(steps), steps, arguments)


def chosen_fork(page: PageRequest) -> SessionRow:
    fork = page.listing.sessions.get(page.text("fork"))
    if fork is None or fork.parent is None or fork.project != page.project:
        cause = "That fork is no longer on record."
        raise RecoilError(ErrorCode.SESSION_ERROR, cause, "Reload the page.")
    return fork


def _first_id(since: str) -> int:
    """The least id of a step that `since` covers. An id is a time in microseconds."""
    if since == "all":
        return 0
    if re.fullmatch(r"\d{1,4}h", since):
        return int((time.time() - int(since[:-1]) * 3600) * 1e6)
    if re.fullmatch(r"[0-9a-f]{1,14}", since):
        return int(since, 16)
    cause = f"{since[:80]!r} is neither a step nor a number of hours."
    raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Reload the page.")


def version(page: PageRequest) -> str:
    """A text that differs whenever the Changes view or the Forks view would. It blocks."""
    if page.text("fork") or page.text("view") == "forks":
        top = chosen_fork(page) if page.text("fork") else page.chosen
        total = 0
        for each in (top, *page.listing.forks_of(top)):
            with suppress(OSError):
                total += each.log.stat().st_size
        return str(total)
    steps = page.files.steps()
    # Temporary files and heartbeats change the history, but not the list.
    latest = next((step for step in steps if step.is_listed), None)
    return f"{latest.id}-{len(page.files.changes([latest]).changes)}" if latest else "none"


async def changes_page(page: PageRequest) -> Response:
    def gather() -> dict[str, object]:
        page.record_open_steps()
        cursor, steps = {"version": version(page)}, page.files.steps()
        listed = [step for step in steps if step.is_listed]
        if not page.given(*CHOICE):
            is_recent = not listed or int(listed[0].id, 16) >= _first_id("24h")
            page.arguments["since"] = "24h" if is_recent else "all"
        page.arguments["q"] = page.text("q").strip()
        page.arguments["picking"] = "" if page.text("fork") else "yes"
        return {
            "cursor": cursor,
            "choice": choose(page),
            "fork": chosen_fork(page) if page.text("fork") else None,
            "starts": _starts(page, listed),
            "forks": [
                each for each in page.listing.sessions.values() if _awaits_review(page, each)
            ],
            **_page_of_steps(listed),
        }

    return await page.document("changes.html", **await asyncio.to_thread(gather))


async def earlier_steps(page: PageRequest) -> Response:
    steps = await asyncio.to_thread(page.files.steps)
    earlier = [step for step in steps if step.is_listed and step.id < page.text("before")]
    return await page.fragment("steps.html", **_page_of_steps(earlier))


def _page_of_steps(steps: list[Step]) -> dict[str, object]:
    """The first steps, grouped by prompt. A prompt's group comes with its first step's id."""
    first_of_prompt = {step.prompt_id: step.id for step in steps if step.prompt_id}
    groups = groupby(steps[:_PAGE_STEPS], lambda step: step.prompt_id)
    return {
        "step_groups": [(first_of_prompt.get(prompt), list(group)) for prompt, group in groups],
        "steps_before": steps[_PAGE_STEPS - 1].id if len(steps) > _PAGE_STEPS else "",
    }


def _starts(page: PageRequest, steps: list[Step]) -> dict[str, str]:
    """The values of `since` that the menu offers, with their labels."""
    starts = {
        step.prompt_id: (step.id, f"Since “{step.prompt[:60]}”") for step in steps if step.prompt_id
    }
    prompts = dict(list(starts.values())[:_OFFERED_STARTS])
    sessions = [
        each
        for each in page.listing.sessions.values()
        if each.project == page.project and not (each.parent or each.is_jobs)
    ]
    began = {
        f"{int(each.opened * 1e6):x}": f"Since {each.name} began, {clock(each.opened)}"
        for each in sessions[:_OFFERED_STARTS]
    }
    return _SPANS | dict(sorted((prompts | began).items(), reverse=True))


def _awaits_review(page: PageRequest, session: SessionRow) -> bool:
    record = session.own_files.record if session.own_files else None
    return bool(
        record and session.project == page.project and (record.unadopted or not record.ended)
    )


async def rows(page: PageRequest) -> Response:
    """The rows of one kind of change in one folder, from `offset` on."""
    choice, folder = await asyncio.to_thread(choose, page), page.text("folder")
    found = await asyncio.to_thread(choice.changes.rows, page.text("kind"), folder, page.text("q"))
    offset = int(page.number("offset"))
    return await page.fragment("rows.html", choice=choice, rows=found, folder=folder, offset=offset)


async def diff(page: PageRequest) -> Response:
    choice = await asyncio.to_thread(choose, page)
    change, offset = (
        choice.changes.find(page.text("kind"), page.text("path")),
        page.number("offset"),
    )
    steps = [step for step in reversed(choice.steps) if step.id in change.steps]
    context = {"choice": choice, "change": change, "steps": steps, "offset": int(offset)}
    if change.to or change.path.endswith("/"):
        return await page.fragment("diff.html", **context)
    contents = list(await asyncio.to_thread(choice.changes.contents, change))
    texts = await _masked_texts(page, change.path, contents)
    compared = await asyncio.to_thread(compare, change, contents, texts, int(offset))
    return await page.fragment("diff.html", compared=compared, **context)


async def _masked_texts(
    page: PageRequest, path: str, contents: list[bytes | None]
) -> list[str | None]:
    """The contents as text, without the secrets that this process or a live runtime knows."""

    def decode() -> list[str | None]:
        history, real = page.open_history(), str(page.project.folder / path)
        return [None if each is None else history.masked_text(real, each) for each in contents]

    texts = await asyncio.to_thread(decode)
    for runtime in page.listing.runtimes_of(page.project):
        with suppress(RecoilError):  # It has just ended.
            texts = [text and await control.mask(runtime, text) for text in texts]
    return texts


async def forks_page(page: PageRequest) -> Response:
    """The session and its forks side by side, each with its last cell and its changed files."""

    def gather() -> dict[str, object]:
        page.arguments["view"] = "forks"
        cursor, columns = {"version": version(page)}, []
        for each in (page.chosen, *page.listing.forks_of(page.chosen)):
            cells = cells_in_memory(each.log)
            choice = None
            if each.own_files and each is not page.chosen:
                changes = changes_of_fork(page.project.folder, each.own_files)
                choice = Choice(changes, [], {"fork": each.id})
            columns.append((each, next(cells, None), choice))
        return {"cursor": cursor, "columns": columns}

    return await page.document("forks.html", **await asyncio.to_thread(gather))
