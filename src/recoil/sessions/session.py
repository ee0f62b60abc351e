"""A session: persistent Python state, and what can be done with it between cells."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Result, SessionInfo, Status, Variable, Variables
from recoil.processes.pipes import Sink
from recoil.sessions import transfers
from recoil.sessions.cell import DEFAULT_TIMEOUT_SECONDS
from recoil.sessions.checkpoints import Checkpoint, State
from recoil.sessions.history import Entry, Journal
from recoil.sessions.running import NOT_ROLLED_BACK, CellRunner
from recoil.sessions.saves import Saves
from recoil.sessions.services import Services
from recoil.sessions.transfers import name_losses
from recoil.sessions.undo import checkpoint_before, name_lasting_calls
from recoil.sessions.validation import check_name, check_variables

_INSPECT_SECONDS = 60


class Session(CellRunner):
    """Get one from `Runtime.create_session`. Every refusal is a `RecoilError`."""

    def __init__(
        self,
        services: Services,
        name: str,
        project: Path,
        environment: str | None,
        env: Mapping[str, str],
        register: Callable[["Session"], None],
        journal: Journal | None = None,
        on_stderr: Sink | None = None,
    ) -> None:
        check_name(name, "session")
        check_variables(env)
        super().__init__(services, name, project, environment, env, journal, on_stderr)
        self._register = register
        register(self)

    @property
    def environment_prefix(self) -> Path | None:
        origin = self._timeline.origin
        return origin.prepared.environment.prefix if origin else None

    async def start(self) -> None:
        """Start the interpreter now, rather than with the first cell."""
        await self._in_turn(self._timeline.ready)

    async def info(self) -> SessionInfo:
        timeline = self._timeline
        origin = timeline.origin
        current = next(iter(self._active.values()), None)
        return SessionInfo(
            self.name,
            current.status.value if current else "idle",
            self._last_number,
            str(timeline.project),
            str(origin.prepared.launch.python) if origin else None,
            origin.version if origin else None,
            tuple(timeline.checkpoints.named),
        )

    async def history(self) -> list[Entry]:
        """The cells that led to the present state, oldest first."""
        self._touch()
        entries = map(self._entry, reversed(list(self._timeline.state.cells())))
        return [replace(entry, code=self._services.masker.mask(entry.code)) for entry in entries]

    async def variables(self, name: str | None = None) -> Variables:
        """Each variable in brief, or the one called `name` in detail."""

        async def action() -> Variables:
            kernel = await self._timeline.ready()
            reply = await kernel.request_within(_INSPECT_SECONDS, {"op": "variables", "name": name})
            if name is not None and not reply["variables"]:
                raise RecoilError(
                    ErrorCode.INVALID_ARGUMENT,
                    f"Session {self.name!r} has no variable {name[:80]!r}.",
                    "Leave out the name to list them.",
                )
            mask = self._mask_preview
            listed = (
                Variable(*(mask(str(each[key])) for key in ("name", "type", "size", "preview")))
                for each in reply["variables"]
            )
            return Variables(tuple(listed), int(reply["total"]))

        return await self._in_turn(action)

    async def set_env(self, variables: Mapping[str, str]) -> Result:
        """Set environment variables, now and after a restart."""
        check_variables(variables)
        self._services.masker.learn(variables)

        async def action() -> Result:
            await self._set_env(variables)
            return self._done(f"Set {', '.join(variables)}.")

        return await self._in_turn(action)

    async def restart(self, replay: Sequence[int] = (), *, wait: float | None = None) -> Result:
        """Start empty in the interpreter found now, then run the cells of `replay` again."""
        self._touch()
        sources = [self._entry(number).code for number in replay]
        await self._halt()

        async def action() -> Result:
            await self._timeline.start_over()
            return self._done(f"Restarted with {self._interpreter()}; all variables are gone.")

        result = await self._in_turn(action)
        return await self._replay(result, sources, wait) if sources else result

    async def undo(self, steps: int = 1) -> Result:
        """Go back to before the last `steps` cells."""

        async def action() -> Result:
            await self._timeline.ready()
            checkpoint = checkpoint_before(
                self._timeline, steps, self._services.settings.checkpoints
            )
            return await self._go_to(checkpoint, f"Undid {steps} cell{'s' * (steps > 1)}")

        return await self._in_turn(action)

    async def checkpoint(self, name: str) -> Result:
        """Keep the present state under `name`."""
        check_name(name, "checkpoint")

        async def action() -> Result:
            self._timeline.checkpoints.check_room_for(name)
            checkpoint = await self._timeline.freeze()
            self._timeline.checkpoints.name(name, checkpoint)
            state = checkpoint.state.describe()
            return self._done(f"Checkpoint {name!r} holds the memory {state}. {NOT_ROLLED_BACK}")

        return await self._in_turn(action)

    async def restore(self, name: str) -> Result:
        async def action() -> Result:
            self._timeline.require_fork()
            named = self._timeline.checkpoints.named
            if name not in named:
                raise RecoilError(
                    ErrorCode.SESSION_ERROR,
                    f"Session {self.name!r} has no checkpoint {name[:80]!r}.",
                    f"It has: {', '.join(named)}." if named else "Make one with checkpoint.",
                )
            return await self._go_to(named[name], f"Restored {name!r}")

        return await self._in_turn(action)

    async def fork(self, name: str) -> "Session":
        """A new, independent session with a copy of the present state.

        What did not survive the copy is in its first result, or in its `news`.
        """
        timeline = self._timeline
        arguments = (timeline.project, timeline.environment, timeline.state.env, self._register)

        async def action() -> Session:
            fork = Session(self._services, name, *arguments, self._journal)
            try:
                async with fork._turn:
                    checkpoint = await timeline.freeze()
                    fork._last_number, fork._positions = self._last_number, dict(self._positions)
                    try:
                        await fork._timeline.branch_from(timeline, checkpoint)
                    finally:
                        checkpoint.drop()
            except BaseException:
                await fork.close()
                raise
            return fork

        return await self._in_turn(action)

    async def news(self) -> Result:
        """What Recoil would otherwise say with the next cell."""
        return self._done() if self._running is None else self._say()

    async def save(self, name: str) -> Result:
        """Write the variables to disk under `name`."""
        self._saves.path(name)

        async def action() -> Result:
            kernel = await self._timeline.ready()
            with transfers.transfer_file(self._services) as path:
                dumped = await transfers.dump(kernel, path, label=name)
                details = (path, kernel.origin.version, self._timeline.state.env)
                size = await asyncio.to_thread(self._saves.store, name, *details)
            saved = f"Saved {_count(dumped.names)} as {name!r} ({size:,} bytes)."
            return self._done(saved, *name_losses("Not saved", dumped.lost))

        return await self._in_turn(action)

    async def resume(self, name: str) -> Result:
        """Load the variables saved under `name`, over those of the same names. Can be undone."""

        async def action() -> Result:
            timeline = self._timeline
            kernel = await timeline.ready()
            with transfers.transfer_file(self._services) as path:
                env = await asyncio.to_thread(self._saves.fetch, name, path, kernel.origin.version)
                self._services.masker.learn(env)
                if env:
                    await self._set_env(env)
                state = State(timeline.state, None, timeline.state.env)
                loaded = await transfers.load(kernel, path, state)
            self._services.masker.learn(loaded.variables)
            state.cell = self._record_step(f"# The variables saved as {name!r} were loaded here.")
            timeline.state = state
            if timeline.automatic:
                kernel.checkpoint_soon()
            resumed = (
                f"Resumed {_count(loaded.names)} from {name!r}: {', '.join(loaded.names[:40])}"
            )
            return self._done(resumed.rstrip(": ") + ".", *name_losses("Not loaded", loaded.lost))

        return await self._in_turn(action)

    async def export(self, path: str | Path) -> Result:
        """Write the history as a notebook (`.ipynb`) or a script (`.py`)."""
        from recoil.sessions.export import render

        target = self._services.access.resolve(self._timeline.project / path, write=True)
        entries = await self.history()
        version = self._timeline.origin.version if self._timeline.origin else "3"
        content = await asyncio.to_thread(render, entries, target, version)
        self._services.write_file(target, content)
        return self._say(f"Wrote {len(entries)} cell{'s' * (len(entries) != 1)} to {target}.")

    @property
    def _saves(self) -> Saves:
        return Saves(self._services.configuration.paths, self._services.settings.project)

    def _done(self, *notices: str) -> Result:
        return self._say(*notices, *self._take_notices())

    def _mask_preview(self, text: str) -> str:
        """A preview may cut a secret short, and its start must not show."""
        masker = self._services.masker
        *cut, last = text.split("...")
        return "...".join([*map(masker.mask_start, cut), masker.mask(last)])

    def _interpreter(self) -> str:
        origin = self._timeline.origin
        assert origin
        return f"Python {origin.version} at {origin.prepared.launch.python}"

    def _record_step(self, comment: str) -> int:
        cell = self._new_cell(comment, 0)
        cell.finish(Status.OK)
        cell.reported = True
        self._file_away(cell)
        return cell.number

    async def _set_env(self, variables: Mapping[str, str]) -> None:
        timeline = self._timeline
        kernel = await timeline.ready()
        state = State(timeline.state, None, {**timeline.state.env, **variables})
        request = {"op": "set_env", "variables": dict(variables), "checkpoint": timeline.automatic}
        await kernel.request_within(_INSPECT_SECONDS, request, state)
        timeline.state = state

    async def _replay(self, restarted: Result, sources: list[str], wait: float | None) -> Result:
        cells = [self.submit(source, DEFAULT_TIMEOUT_SECONDS) for source in sources]
        await cells[-1].wait(wait)
        share = max(self._limit // len(cells) - 100, 0)
        results = [cell.report(share) for cell in cells]
        worst = next((result for result in results if result.status is not Status.OK), results[-1])
        outcomes = ", ".join(f"cell {result.cell} ({result.status})" for result in results)
        return replace(
            worst,
            output="\n".join(result.output for result in results if result.output),
            images=results[-1].images,
            notices=(*restarted.notices, f"Ran again as {outcomes}.", *worst.notices),
        )

    async def _go_to(self, checkpoint: Checkpoint, opening: str) -> Result:
        lasting = name_lasting_calls(self._timeline.state, checkpoint.state)
        await self._timeline.go_to(checkpoint)
        memory = f"memory is as it was {checkpoint.state.describe()}"
        return self._done(f"{opening}: {memory}. {NOT_ROLLED_BACK}", *lasting)


def _count(names: list[str]) -> str:
    return f"{len(names)} variable{'s' * (len(names) != 1)}"
