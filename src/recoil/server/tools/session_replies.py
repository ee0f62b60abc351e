"""The replies of the `session` tool, for the commands whose answers are not yet results."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from recoil.base.text import counted
from recoil.core import RuntimeCore
from recoil.model import commands
from recoil.model.commands import Command
from recoil.model.notices import Notice
from recoil.model.notices import sessions as session_notices
from recoil.model.results import (
    Entry,
    Inventory,
    KeptFork,
    Result,
    SaveInfo,
    SessionInfo,
    Variables,
)
from recoil.render.replies import first_page, page_chars, text_result, to_result, with_notices

_SAVED_NAMES = 8
_HISTORY_CELL_CHARS = 4000


@dataclass(frozen=True)
class Replies:
    """Formats the answers of the session called `session`. A listing starts at `offset`."""

    runtime: RuntimeCore
    session: str
    offset: int

    async def reply(self, command: Command[Any], answer: Any) -> Result:
        match command:
            case commands.CreateSession():
                info = await self.runtime.session(answer).info()
                created = session_notices.session_created(
                    session=answer, version=info.version, python=info.python
                )
                return await self._introduce(answer, created)
            case commands.Fork():
                own = (
                    command.files is not False
                    and (await self.runtime.session(answer).info()).own_files
                )
                forked = session_notices.session_forked(
                    session=answer, parent=self.session, own_files=own
                )
                return await self._introduce(answer, forked)
            case commands.Close():
                closed = session_notices.session_closed(session=self.session)
                return text_result("", [closed], self.session)
            case commands.ListSessions():
                return self._page("list", _inventory(answer), session_notices.no_sessions(), None)
            case commands.ListVariables(name=name):
                lines = _variables(answer, in_detail=name is not None)
                return self._page("variables", lines, session_notices.no_variables(), self.session)
            case commands.ReadHistory():
                cells = [_show_cell(entry) for entry in answer]
                return self._page("history", cells, session_notices.no_history(), self.session)
        return to_result(answer, self.runtime.settings.max_output_chars)

    async def _introduce(self, name: str, opening: Notice) -> Result:
        news = await self.runtime.session(name).news()
        return with_notices(news, [opening, *news.facts], self.runtime.settings.max_output_chars)

    def _page(
        self, action: str, items: Sequence[str], empty: Notice, session: str | None
    ) -> Result:
        """As many of `items` as fit in a reply."""
        limit = page_chars(self.runtime.settings.max_output_chars)
        shown = first_page(items[self.offset :], limit)
        end = self.offset + len(shown)
        notices = [] if items else [empty]
        if end < len(items):
            notices.append(
                session_notices.more_items(
                    action=action, session=session, offset=end, count=len(items) - end
                )
            )
        return text_result("\n".join(shown), notices, session)


def _inventory(inventory: Inventory) -> list[str]:
    sessions, saves = map(_describe, inventory.sessions), map(_describe_save, inventory.saves)
    return [*sessions, *map(_describe_fork, inventory.forks), *saves]


def _describe_fork(fork: KeptFork) -> str:
    when = f"{datetime.fromtimestamp(fork.ended_at, UTC):%Y-%m-%d %H:%M} UTC"
    return f"ended fork {fork.name!r}: {when}; adopt can take its {counted(fork.changes, 'change')}"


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
    own_files = ", with its own files" if info.own_files else ""
    parts += [f"fork of {info.parent}{own_files}"] if info.parent else []
    parts += [f"on node {info.node}"] if info.node else []
    parts += [f"checkpoints: {', '.join(info.checkpoints)}"] if info.checkpoints else []
    return f"{info.name}: {'; '.join(parts)}"


def _show_cell(entry: Entry) -> str:
    code = entry.code.strip("\n")
    cut = f"\n# ... {len(code) - _HISTORY_CELL_CHARS:,} more characters; export has them all"
    shown = code if len(code) <= _HISTORY_CELL_CHARS else code[:_HISTORY_CELL_CHARS] + cut
    status = "" if entry.status == "ok" else f" ({entry.status})"
    return f"# cell {entry.number}{status}\n{shown}"
