"""Templates: waiting interpreters that new processes fork from. Bounded in number and size."""

import asyncio
import os
from collections.abc import Callable, Sequence

from recoil.processes.channel import Channel, ChannelClosed
from recoil.processes.interpreter import Interpreter
from recoil.processes.keeper import ForkedKeeper
from recoil.processes.launch import Imports, InterpreterSpec
from recoil.processes.process import Process
from recoil.sandbox.running import RunningSandbox

MAX_TEMPLATES = 12
MAX_TEMPLATE_BYTES = 2 << 30
_REMEMBERED_KEYS = 256
# Spare runners. With two, one is ready while the other is being made.
_SPARES = 2
# A first import from an environment without bytecode can take this long.
_START_SECONDS = 60

Key = tuple[InterpreterSpec, Imports]
StartInterpreter = Callable[[InterpreterSpec, str, Sequence[int]], Interpreter]


class Template:
    """One waiting interpreter that has run some imports, with the spare runners forked from it.

    A runner is a process that waits to become a kernel, a script or a command.
    """

    def __init__(self, start: StartInterpreter, key: Key) -> None:
        self.key = key
        self.forks = False
        self.size_bytes = 0
        # The template's own report of why its imports cannot be shared, if they cannot.
        self.unsafe: object = None
        self.waiting = 0
        self._channel, theirs = Channel.pair()
        self._spares: list[Process] = []
        self.interpreter = start(key[0], "template", [theirs])
        self.ready = self.interpreter.tasks.start_for_result(self._prepare())

    @property
    def retired(self) -> bool:
        return self._channel.closed

    async def _prepare(self) -> bool:
        """Run the imports. False if that fails, or if a fork would differ from a fresh process."""
        imports = self.key[1]
        try:
            async with asyncio.timeout(_START_SECONDS):
                reply = await self._channel.request({"imports": imports})
        except (ChannelClosed, TimeoutError):
            self.interpreter.kill()
            await asyncio.wait([self.interpreter.lifetime], timeout=1)
            return False
        self.forks = bool(reply.get("forks"))
        self.size_bytes = int(reply.get("size_bytes", 0))
        self.unsafe = reply.get("unsafe")
        return not (imports and (self.unsafe or self.interpreter.output))

    def take_runner(self) -> Process:
        """A process that waits to be told what to run."""
        self.prepare_spare()
        return self._spares.pop(0)

    def prepare_spare(self) -> None:
        """Fork the next runner now, while nobody waits for it."""
        if not self._spares:
            keepers, keepers_end = Channel.pair()
            keeper = ForkedKeeper(
                keepers, self.interpreter.pid, self.interpreter.sandbox, self._reuse
            )
            self._channel.send({}, [keepers_end, self._add_spare(keeper)])

    def retire(self) -> None:
        """Stop using the template. Its process exits once those forked from it have."""
        self._channel.close()
        while self._spares:
            self._spares.pop().close()

    def _reuse(self, keeper: ForkedKeeper) -> bool:
        """Fork a spare runner from a keeper that is free, which saves a fork and an exit.

        A keeper runs none of the user's code, so it is as clean as its template.
        """
        if self.retired or len(self._spares) >= _SPARES:
            return False
        keeper.fork_next(self._add_spare(keeper))
        return True

    def _add_spare(self, keeper: ForkedKeeper) -> int:
        """Add a spare runner under `keeper`, and return the runner's end of its channel."""
        ours, theirs = Channel.pair()
        self._spares.append(Process(keeper, ours))
        return theirs


class Templates:
    """One launcher's templates, by interpreter and imports. The least recently used are evicted."""

    def __init__(self, start: StartInterpreter) -> None:
        self._start = start
        # Dictionaries keep order: least recently used first.
        self._templates: dict[Key, Template] = {}
        self.unusable: dict[Key, object] = {}
        self._asked_for: dict[Key, object] = {}

    def note_request(self, key: Key) -> bool:
        """Note that `key` is wanted. True from the second time, when a template saves time."""
        before = key in self._asked_for or (key in self._templates and not key[0].bare)
        _remember(self._asked_for, key)
        return before and key not in self.unusable

    async def get(self, key: Key) -> Template | None:
        """The template for `key`, started if need be.

        None if the system has no fork, or if these imports are not safe to share.
        """
        if key in self.unusable or not hasattr(os, "fork"):
            return None
        template = self._templates.pop(key, None)
        if template is None or template.retired:
            if template:
                template.retire()
            self._retire_outdated(key[0])
            template = Template(self._start, key)
        self._templates[key] = template
        template.waiting += 1
        try:
            usable = await asyncio.shield(template.ready)
        except asyncio.CancelledError:
            if key[1] and template.waiting == 1 and not template.ready.done():
                self.discard(template)
            raise
        finally:
            template.waiting -= 1
        if usable and template.forks:
            self._enforce_bounds(template)
            return template
        self.discard(template)
        if not usable and not key[1]:
            raise template.interpreter.failure()
        _remember(self.unusable, key, template.unsafe)
        return None

    def discard(self, template: Template) -> None:
        if self._templates.get(template.key) is template:
            del self._templates[template.key]
        template.retire()

    def retire(self, key: Key) -> None:
        if (template := self._templates.get(key)) and not template.waiting:
            self.discard(template)

    def discard_in(self, sandbox: RunningSandbox) -> None:
        """Stop using the template of `sandbox`, whose policy is no longer the one in its key."""
        for template in list(self._templates.values()):
            if template.interpreter.sandbox is sandbox:
                self.discard(template)

    def close(self) -> None:
        for template in list(self._templates.values()):
            self.discard(template)

    def _idle(self) -> list[Template]:
        return [template for template in self._templates.values() if not template.waiting]

    def _retire_outdated(self, launch: InterpreterSpec) -> None:
        for template in self._idle():
            old = template.key[0]
            if (old.python, old.bare) == (launch.python, launch.bare) and old.stamp != launch.stamp:
                self.discard(template)

    def _enforce_bounds(self, newest: Template) -> None:
        for template in self._idle():
            size = sum(each.size_bytes for each in self._templates.values())
            if len(self._templates) <= MAX_TEMPLATES and size <= MAX_TEMPLATE_BYTES:
                return
            if template is not newest:
                self.discard(template)


def _remember(keys: dict[Key, object], key: Key, value: object = None) -> None:
    keys[key] = value
    if len(keys) > _REMEMBERED_KEYS:
        del keys[next(iter(keys))]
