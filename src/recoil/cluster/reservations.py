"""A session's share of the cluster: a placement group, which Ray schedules and accounts for."""

import asyncio
import os
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import ray
from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from recoil.cluster.connection import RAY_THREAD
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
    def __init__(self, group: PlacementGroup) -> None:
        self._group = group
        self._released = False

    def release(self) -> None:
        if not self._released:
            self._released = True
            RAY_THREAD.submit(remove_placement_group, self._group)

    async def node_id(self, patience: float) -> str | None:
        """Where Ray has put it. None if there is no room."""
        began = time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_SECONDS + (time.monotonic() - began) / 10)
            entry = await asyncio.to_thread(placement_group_table, self._group)
            if entry["state"] == "CREATED":
                return str(entry["bundles_to_node_id"][0])
            refused = entry["stats"]["scheduling_state"] in ("NO_RESOURCES", "INFEASIBLE")
            if time.monotonic() - began > (patience if refused else _UNDECIDED_SECONDS):
                return None

    async def devices(self) -> tuple[tuple[str, str], ...]:
        """Ray names the GPUs of a reservation only to a task that runs in it."""
        if not (gpus := self._group.bundle_specs[0].get("GPU")):
            return ()
        task = ray.remote(_assigned_devices).options(
            num_cpus=0,
            num_gpus=gpus,
            max_retries=0,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group),
        )
        return tuple(await task.remote())


async def reserve(settings: Settings, avoid: Collection[str]) -> tuple[Reservation, ReservedNode]:
    """Room for one session; on a node in `avoid` only if there is none elsewhere."""
    found = await _try(settings, f"!in({','.join(avoid)})", 0) if avoid else None
    if not (found := found or await _try(settings, None, _FULL_SECONDS)):
        raise RecoilError(
            ErrorCode.LIMIT_ERROR,
            f"The cluster is full: no node has {_describe(settings)} free for another session.",
            "Nothing ran. Close a session that is no longer needed, or ask the user to add a node.",
        )
    reservation, node_id = found
    try:
        return reservation, ReservedNode(node_id, await reservation.devices())
    except BaseException:
        reservation.release()
        raise


async def reserve_beside(settings: Settings, place: ReservedNode) -> Reservation:
    """Room for a fork, on its parent's node."""
    if not (found := await _try(settings, place.node_id, _FULL_SECONDS)):
        raise RecoilError(
            ErrorCode.LIMIT_ERROR,
            f"A fork stays on its parent's node, which is full: it needs {_describe(settings)}.",
            "Close a session there, or use save and resume to get a copy on another node.",
        )
    return found[0]


async def _try(
    settings: Settings, nodes: str | None, patience: float
) -> tuple[Reservation, str] | None:
    selector: Any = [{_NODE_LABEL: nodes}] if nodes else None
    group = placement_group([_bundle(settings)], "SPREAD", bundle_label_selector=selector)
    reservation, node_id = Reservation(group), None
    try:
        node_id = await reservation.node_id(patience)
    finally:
        if node_id is None:
            reservation.release()
    return (reservation, node_id) if node_id else None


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
