"""Picking the mechanism."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from recoil.sandbox.policy import Command, Policy, Sandbox


class Unconfined:
    name = "off"

    @asynccontextmanager
    async def confine(self, command: Command, policy: Policy) -> AsyncIterator[Command]:
        yield command


async def choose_sandbox(mode: str) -> Sandbox:
    return Unconfined()
