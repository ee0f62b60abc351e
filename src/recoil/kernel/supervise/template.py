"""The template: a waiting interpreter that forks a keeper for each session or program."""

from __future__ import annotations

import gc
import os
import select

from ..protocol.wire import Wire
from . import keeper, preload, process_tree


def serve(wire: Wire) -> Wire:
    """Fork a keeper for each request. Returns only in a runner, with that runner's channel."""
    children = process_tree.Children()
    keepers: set[int] = set()
    # Collections in a fork would otherwise copy every page that holds an object.
    gc.freeze()
    while True:
        if wire.ready(None, also=children.exit_fd):
            message = wire.receive()
            if message is None:
                break
            keeper_fd, runner_fd = message["fds"]
            try:
                pid = os.fork()
            except OSError:
                pass  # The server sees both channels close.
            else:
                if not pid:
                    children.forget()
                    wire.close()
                    runner_fd = keeper.Keeper(keeper_fd).serve(runner_fd)
                    preload.reseed()
                    return Wire(runner_fd)
                keepers.add(pid)
            os.close(keeper_fd)
            os.close(runner_fd)
        _reap(children, keepers)
    # bubblewrap takes everything with it when its first child ends, so wait for the keepers.
    while keepers:
        select.select([children.exit_fd], [], [])
        _reap(children, keepers)
    children.end_all()
    os._exit(0)


def _reap(children: process_tree.Children, keepers: set[int]) -> None:
    """Reap the children that have ended, and kill the orphans of any keeper that was killed."""
    exits = children.reap()
    killed = any(code for pid, code in exits.items() if pid in keepers)
    keepers.difference_update(exits)
    if killed:
        process_tree.end_subtrees(lambda child: child.pid not in keepers)
