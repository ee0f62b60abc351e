"""A session's share of the cluster: a placement group, which Ray schedules and accounts for."""

import asyncio
import os
import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import ray
from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from recoil.cluster.ray_thread import RAY_THREAD
from recoil.config import Settings
from recoil.errors import ErrorCode, RecoilError

DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_NODE_LABEL = "ray.io/node-id"
# What a closed session gave back takes Ray a moment to offer again.
_FULL_SECONDS = 2.0
# A dead node holds up scheduling until Ray has noticed.
_UNDECIDED_SECONDS = 30.0
_LOOK_SECONDS = 0.005


@dataclass(frozen=True)
class ReservedNode:
    """A node, and the variables that name the GPUs which Ray assigned there."""

    node_id: str
    devices: tuple[tuple[str, str], ...] = ()


class Reservation:
    """The CPUs and GPUs that Ray holds for one session."""

    # Set once Ray has found room.
    place: ReservedNode

    def __init__(self, settings: Settings, nodes: str | None) -> None:
        selector: Any = [{_NODE_LABEL: nodes}] if nodes else None
        self._group = placement_group([_bundle(settings)], "SPREAD", bundle_label_selector=selector)
        self._released = False

    def release(self) -> None:
        if not self._released:
            self._released = True
            RAY_THREAD.submit(remove_placement_group, self._group)

    async def placed(self, patience: float, *, with_devices: bool = True) -> Self | None:
        """Wait for Ray to place the reservation.

        If there is no room, release it and return None.
        """
        with ExitStack() as unless_placed:
            unless_placed.callback(self.release)
            if node_id := await self._node_id(patience):
                self.place = ReservedNode(node_id, await self._devices() if with_devices else ())
                unless_placed.pop_all()
                return self
        return None

    async def _node_id(self, patience: float) -> str | None:
        began = time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_SECONDS + (time.monotonic() - began) / 10)
            entry = await asyncio.to_thread(placement_group_table, self._group)
            if entry["state"] == "CREATED":
                return str(entry["bundles_to_node_id"][0])
            refused = entry["stats"]["scheduling_state"] in ("NO_RESOURCES", "INFEASIBLE")
            if time.monotonic() - began > (patience if refused else _UNDECIDED_SECONDS):
                return None

    async def _devices(self) -> tuple[tuple[str, str], ...]:
        """The variables that name the reserved GPUs.

        Ray gives them only to a task in the reservation.
        """
        if not (gpus := self._group.bundle_specs[0].get("GPU")):
            return ()
        task = ray.remote(_assigned_devices).options(
            num_cpus=0,
            num_gpus=gpus,
            max_retries=0,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group),
        )
        return tuple(await task.remote())


async def reserve(settings: Settings, avoid: Collection[str]) -> Reservation:
    """Reserve room for one session. A node in `avoid` is used only if no other has room."""
    found = await Reservation(settings, f"!in({','.join(avoid)})").placed(0) if avoid else None
    if not (found := found or await Reservation(settings, None).placed(_FULL_SECONDS)):
        raise RecoilError(
            ErrorCode.LIMIT_ERROR,
            f"The cluster is full: no node has {_describe(settings)} free for another session.",
            "Nothing ran. Close a session that is no longer needed, or ask the user to add a node.",
        )
    return found


async def reserve_beside(settings: Settings, place: ReservedNode) -> Reservation:
    """Reserve room for a fork, on its parent's node."""
    reservation = Reservation(settings, place.node_id)
    if not await reservation.placed(_FULL_SECONDS, with_devices=False):
        raise RecoilError(
            ErrorCode.LIMIT_ERROR,
            f"A fork stays on its parent's node, which is full: it needs {_describe(settings)}.",
            "Close a session there, or use save and resume to get a copy on another node.",
        )
    return reservation


def _bundle(settings: Settings) -> dict[str, float]:
    gpus = float(settings.gpu) if settings.session_gpus is None else settings.session_gpus
    wanted = {"CPU": settings.session_cpus, "GPU": gpus, "memory": (settings.memory_mb or 0) << 20}
    return {kind: amount for kind, amount in wanted.items() if amount}


def _describe(settings: Settings) -> str:
    bundle = _bundle(settings)
    parts = [f"{bundle['CPU']:g} CPU (session_cpus)"]
    parts += [f"{bundle['GPU']:g} GPU (session_gpus)"] if "GPU" in bundle else []
    parts += [f"{settings.memory_mb} MB (memory_mb)"] if "memory" in bundle else []
    return " and ".join(parts)


def _assigned_devices() -> list[tuple[str, str]]:
    return [(name, os.environ[name]) for name in DEVICE_VARIABLES if name in os.environ]
