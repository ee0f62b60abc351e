"""The replies of the `session` tool, for the commands whose answers are not yet results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from recoil.core import RuntimeCore
from recoil.model import commands
from recoil.model.commands import Command
from recoil.model.notices import calls as call_notices
from recoil.model.results import (
    Entry,
    Inventory,
    Result,
    SaveInfo,
    SessionInfo,
    Status,
    Variables,
    call_text,
)
from recoil.render.notices import counted, word
from recoil.render.notices.undo import NOT_ROLLED_BACK
from recoil.render.replies import first_page, to_result, with_quoted_output

_NOTICE_ROOM = 200
_SAVED_NAMES = 8
_HISTORY_CELL_CHARS = 4000


@dataclass(frozen=True)
class Replies:
    """Words the answers of the session called `session`. A listing starts at `offset`."""

    runtime: RuntimeCore
    session: str
    offset: int

    async def reply(self, command: Command[Any], answer: Any) -> Result:
        match command:
            case commands.CreateSession():
                info = await self.runtime.session(answer).info()
                python = f"Python {info.version} at {info.python}"
                return await self._introduce(answer, f"Created session {answer!r}, with {python}.")
            case commands.Fork():
                copy = (
                    f"Session {answer!r} is an independent copy of the memory of {self.session!r}."
                )
                return await self._introduce(answer, f"{copy} They share files. {NOT_ROLLED_BACK}")
            case commands.Close():
                return Result(notices=(f"Closed session {self.session!r}.",), session=self.session)
            case commands.ListSessions():
                return self._page("list", _inventory(answer), "There are no sessions yet.", None)
            case commands.ListVariables(name=name):
                lines = _variables(answer, in_detail=name is not None)
                return self._page("variables", lines, "There are no variables yet.", self.session)
            case commands.ReadHistory():
                cells = [_show_cell(entry) for entry in answer]
                return self._page("history", cells, "No cell has run yet.", self.session)
        return to_result(answer, self.runtime.settings.max_output_chars)

    async def _introduce(self, name: str, opening: str) -> Result:
        news = await self.runtime.session(name).news()
        usage = f"Use it with {word(call_notices.python_call(session=name, code='...'))}."
        return replace(news, notices=(f"{opening} {usage}", *news.notices))

    def _page(self, action: str, items: Sequence[str], empty: str, session: str | None) -> Result:
        """As many of `items` as fit in a reply."""
        limit = self.runtime.settings.max_output_chars - _NOTICE_ROOM
        shown = first_page(items[self.offset :], limit)
        end = self.offset + len(shown)
        notices = [] if items else [empty]
        if end < len(items):
            where = {"session": session} if session else {}
            more = call_text("session", action=action, **where, offset=end)
            notices.append(f"{len(items) - end:,} more. Go on with {more}.")
        page = Result(Status.OK, "\n".join(shown), tuple(notices), session=session)
        return with_quoted_output(page)


def _inventory(inventory: Inventory) -> list[str]:
    return [*map(_describe, inventory.sessions), *map(_describe_save, inventory.saves)]


def _variables(found: Variables, *, in_detail: bool) -> list[str]:
    joint = "\n" if in_detail else " = "
    lines = [
        f"{each.name}: {each.type}{each.size and f', {each.size}'}{joint}{each.preview}"
        for each in found.listed
    ]
    if found.total > len(lines):
        lines.append(f"... and {found.total - len(lines):,} more; ask for one by name")
    return lines


def _describe_save(save: SaveInfo) -> str:
    names = [*save.variables[:_SAVED_NAMES], "..."][: len(save.variables)]
    when = f"{datetime.fromtimestamp(save.saved_at, UTC):%Y-%m-%d %H:%M} UTC"
    return f"save {save.name!r}: {'; '.join(filter(None, [when, ', '.join(names)]))}"


def _describe(info: SessionInfo) -> str:
    parts = [info.state, counted(info.cells, "cell")]
    parts += [f"Python {info.version} at {info.python}"] if info.python else []
    parts += [f"in {info.project}"] if info.project else []
    parts += [f"on node {info.node}"] if info.node else []
    parts += [f"checkpoints: {', '.join(info.checkpoints)}"] if info.checkpoints else []
    return f"{info.name}: {'; '.join(parts)}"


def _show_cell(entry: Entry) -> str:
    code = entry.code.strip("\n")
    cut = f"\n# ... {len(code) - _HISTORY_CELL_CHARS:,} more characters; export has them all"
    shown = code if len(code) <= _HISTORY_CELL_CHARS else code[:_HISTORY_CELL_CHARS] + cut
    status = "" if entry.status == "ok" else f" ({entry.status})"
    return f"# cell {entry.number}{status}\n{shown}"
