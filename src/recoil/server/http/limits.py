"""The limits on one token's requests and cells."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from starlette.requests import Request

from recoil.base.admission import Admission
from recoil.server.http.refusals import Refusal

BURST_SECONDS = 5
# Each holds a descriptor and a body. A client of the handshake era keeps one open all the time.
MAX_OPEN_REQUESTS = 1000


class Rate:
    """A token bucket."""

    def __init__(self, per_second: int) -> None:
        self.per_second = per_second
        self._left = self._burst = float(per_second * BURST_SECONDS)
        self._counted_at = time.monotonic()

    def allows_one(self) -> bool:
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._counted_at) * self.per_second)
        self._counted_at = now
        if self._left < 1:
            return False
        self._left -= 1
        return True


class RequestLimits:
    """Limits one token's rate of requests, and how many it has open."""

    def __init__(self, per_second: int) -> None:
        self._rate = Rate(per_second)
        self._open = 0

    @contextmanager
    def admitting(self) -> Iterator[None]:
        if not self._rate.allows_one():
            raise _too_many(f"{self._rate.per_second} requests a second (max_requests_per_second)")
        if self._open >= MAX_OPEN_REQUESTS:
            raise _too_many(f"{MAX_OPEN_REQUESTS} open requests")
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1


class OwnerQuota(Admission):
    """One owner's share of the server's slots for cells. The rest stay free for other owners."""

    def __init__(self, whole: Admission) -> None:
        super().__init__(whole.max, whole.max_queued, whole.timeout)
        self._whole = whole

    def divide_among(self, owners: int) -> None:
        parts = 1 if owners < 2 else 2
        self.max = max(1, self._whole.max // parts)
        self.max_queued = -(-self._whole.max_queued // parts)
        self._work = "cells" if parts == 1 else "cells of one owner"

    async def acquire(self) -> None:
        await super().acquire()
        try:
            await self._whole.acquire()
        except BaseException:
            self._release_own()
            raise

    def release(self) -> None:
        self._whole.release()
        self._release_own()

    def _release_own(self) -> None:
        if self.active > self.max:  # The share has shrunk, so this place is handed to nobody.
            self.active -= 1
        else:
            super().release()


async def read_body(request: Request, limit: int) -> bytes:
    """Read a body of up to `limit` bytes. One that declares a greater length is refused unread."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise _too_large(limit)
    return bytes(body)


def _too_many(limit: str) -> Refusal:
    return Refusal(
        HTTPStatus.TOO_MANY_REQUESTS,
        f"This token is past its limit of {limit}.",
        "Nothing ran. Send the request again in a second.",
        {"Retry-After": "1"},
    )


def _too_large(limit: int) -> Refusal:
    return Refusal(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        f"The request is larger than {limit:,} bytes (max_request_bytes).",
        "Nothing ran. Send the content in smaller parts.",
    )
