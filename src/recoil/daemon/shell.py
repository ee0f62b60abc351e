"""The runtime's side of `recoil run`: one cell, with its reply fit for a terminal."""

import asyncio
import tempfile
from typing import IO

from recoil.base.requesters import Requester, current_requester
from recoil.base.tasks import TaskScope, wait_for_any
from recoil.core import RuntimeCore
from recoil.daemon.async_link import AsyncLink
from recoil.daemon.link import Message
from recoil.errors import RecoilError
from recoil.model import commands
from recoil.model.commands import DEFAULT_SESSION
from recoil.model.notices import output as output_notices
from recoil.model.results import NOTICE_PREFIX, Result, Status
from recoil.render.notices import Wording, worded_with
from recoil.render.notices.kept import SHELL_WORDING
from recoil.render.replies import quoted
from recoil.server.dispatch import Dispatcher

_FOREVER_SECONDS = 1e9


async def run_cell(
    dispatcher: Dispatcher, front: AsyncLink, request: Message, options: Message
) -> None:
    """Run a cell until it ends or the front disconnects. The front relays input and Ctrl-C."""
    runtime, name = dispatcher.runtime, options["session"]
    arguments = {"session": name, "wait": _FOREVER_SECONDS, "timeout": options["timeout"]}
    cuts: list[int] = []

    def note_cut(count: int, **_: object) -> str:
        cuts.append(count)
        return f"{count:,} characters left out."

    wording: Wording = {**SHELL_WORDING, "output_cut": note_cut}
    try:
        if name != DEFAULT_SESSION and name not in runtime.registry:
            await runtime.create_session(name)
        if options["resume"]:
            resumed = await runtime.session(name).resume(options["resume"])
            if not request["code"]:
                await front.send(await _for_terminal(resumed, runtime))
                return
            for said in resumed.facts:
                runtime.announcements.add(said, name)
        while request:
            if request.pop("interrupt", False):
                await runtime.pollable(name).send(commands.Interrupt(arguments.get("cell")))
            with worded_with(wording):
                result = await _call(dispatcher, front, arguments | request)
            if result is None:
                return
            await front.send(await _for_terminal(result, runtime, is_cut=bool(cuts)))
            arguments["cell"] = result.cell
            request = await front.receive() if result.status is Status.INPUT else {}
    except RecoilError as error:
        refused = Result(Status.ERROR, notices=(runtime.masker.mask(str(error)),))
        await front.send(await _for_terminal(refused, runtime))


async def _call(dispatcher: Dispatcher, front: AsyncLink, arguments: Message) -> Result | None:
    """Call the `python` tool, and pass Ctrl-C on. Returns None if the front has gone."""
    requester = Requester(waits_forever=True)
    current_requester.set(requester)
    async with TaskScope() as tasks:
        call = tasks.start_for_result(dispatcher.call("python", arguments, None))
        heard = tasks.start_for_result(front.receive())
        try:
            await wait_for_any(call, heard)
            if not call.done():
                if not heard.result():
                    return None
                await dispatcher.runtime.pollable(arguments["session"]).send(commands.Interrupt())
            return (await call).result
        finally:
            requester.has_left = True


async def _for_terminal(result: Result, runtime: RuntimeCore, *, is_cut: bool = False) -> Message:
    lines = [result.output] if result.output else []
    for image in result.images:
        with _new_file("." + image.mime.removeprefix("image/")) as file:
            file.write(image.data)
        lines.append(f"{NOTICE_PREFIX}Picture: {file.name}")
    if is_cut and result.session:
        host, offset = runtime.pollable(result.session), 0
        with _new_file(".txt") as file:
            while True:
                report = await host.send(commands.ReadOutput(result.cell, offset))
                file.write(quoted(report.output[0].head).encode(errors="backslashreplace"))
                if not any(each.is_a(output_notices.more_output) for each in report.notices):
                    break
                offset = report.output[0].end
                await asyncio.sleep(0)
        lines.append(f"{NOTICE_PREFIX}All of the output: {file.name}")
    end = "\n" if lines and result.status is not Status.INPUT else ""
    notices = Result(notices=result.notices).text
    return {
        "status": result.status.value,
        "output": "\n".join(lines) + end,
        "notices": notices and notices + "\n",
    }


def _new_file(suffix: str) -> IO[bytes]:
    """A file in the system's temporary folder, for the user to open.

    The runtime's own temporary folder would not do: code can write there, and it ends with the
    runtime.
    """
    return tempfile.NamedTemporaryFile(prefix="recoil-run-", suffix=suffix, delete=False)
