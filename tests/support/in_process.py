"""A server's tools in the test's own process, for settings that no shared server has."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

from support.client import Client, Reply

from recoil.base.paths import Paths
from recoil.core import open_configured
from recoil.server import toolsets
from recoil.server.dispatch import Dispatcher


class InProcessClient(Client):
    def __init__(self, runtime):
        self.dispatcher = Dispatcher(runtime)

    async def call(self, tool, **arguments):
        reply = await self.dispatcher.call(tool, arguments, None)
        meta = {key: getattr(reply.result, key) for key in ("status", "session", "cell", "code")}
        raw = SimpleNamespace(structured_content=reply.structured)
        return Reply("\n".join(reply.texts), meta, [], raw)


@asynccontextmanager
async def open_in_process(project, **settings):
    configuration = toolsets.configure(Paths.locate(), {"project": project, **settings})
    async with open_configured(configuration) as runtime:
        yield InProcessClient(runtime)
