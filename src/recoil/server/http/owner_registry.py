"""The owners of a running server, kept in step with the token store."""

import asyncio
import logging
from http import HTTPStatus

from recoil.base.tasks import TaskScope
from recoil.config.files import stamp
from recoil.config.tokens import TokenStore, digest_of
from recoil.core import RuntimeCore
from recoil.errors import ErrorCode, RecoilError
from recoil.server.http.metrics import Metrics
from recoil.server.http.owner import Owner
from recoil.server.http.refusals import Refusal

# How soon a revoked owner's work ends when no request comes to prompt it.
_WATCH_SECONDS = 0.5

_logger = logging.getLogger(__name__)


class OwnerRegistry:
    """Finds the owner of a token. Refuses more owners than the sandbox can isolate."""

    def __init__(self, runtime: RuntimeCore, metrics: Metrics) -> None:
        self._runtime = runtime
        self._metrics = metrics
        self._store = TokenStore(runtime.configuration.paths)
        self._by_digest: dict[str, Owner] = {}
        self._leaving = TaskScope()
        self._is_damaged = False
        self.is_closing = False
        self._stamp = stamp(str(self._store.file))
        self._load()
        if len(self.owners) > 1 and not self._can_keep_apart:
            raise self._needs_bubblewrap()

    @property
    def owners(self) -> list[Owner]:
        """The owners who may run code, oldest token first."""
        return [owner for owner in self._by_digest.values() if owner.token.runs_code]

    def runtimes(self) -> list[RuntimeCore]:
        return [owner.runtime for owner in self.owners if owner.runtime]

    def find(self, token: str) -> Owner | None:
        """The owner of `token`, if any. Only hashes are compared, so timing reveals no token."""
        self.require_tokens()
        return self._by_digest.get(digest_of(token))

    def require_tokens(self) -> None:
        """Refuse the request if the token store cannot be read. No session is ended for that."""
        self._refresh()
        if self._is_damaged:
            raise Refusal(
                HTTPStatus.SERVICE_UNAVAILABLE,
                "Recoil cannot read its tokens.",
                "Whoever runs it will find the cause in its log.",
            )

    async def admit(self, owner: Owner) -> None:
        """Check that `owner` may run code now."""
        if owner.token.metrics_only:
            cause = "This token opens only /metrics."
            raise Refusal(HTTPStatus.FORBIDDEN, cause, "Use an owner's token.")
        if self._can_keep_apart:
            return
        if owner is not self.owners[0]:
            error = self._needs_bubblewrap()
            raise Refusal(HTTPStatus.FORBIDDEN, error.cause, error.next_step)
        await self._leaving.wait()

    def watch(self, tasks: TaskScope) -> None:
        """Follow changes to the tokens and the settings, for as long as `tasks` lasts."""

        def check() -> None:
            self._refresh()
            self._runtime.configuration.refresh()

        tasks.repeat(_WATCH_SECONDS, check)

    async def close(self, grace: float) -> None:
        self.is_closing = True
        await asyncio.gather(*(owner.close(grace) for owner in self.owners), self._leaving.wait())

    @property
    def _can_keep_apart(self) -> bool:
        return self._runtime.shared.sandbox.name == "bwrap"

    def _needs_bubblewrap(self) -> RecoilError:
        return RecoilError(
            ErrorCode.ENV_ERROR,
            "More than one owner has a token, and only bubblewrap can keep owners apart; this "
            f"server's sandbox is {self._runtime.shared.sandbox.description}.",
            "Start it with --sandbox bwrap, or leave one owner with `recoil token revoke NAME`.",
        )

    def _refresh(self) -> None:
        now = stamp(str(self._store.file))
        if self.is_closing or (now == self._stamp and not self._is_damaged):
            return
        self._stamp = now
        try:
            self._load()
        except RecoilError as error:
            if not self._is_damaged:
                _logger.error("%s", error)
            self._is_damaged = True
        else:
            self._is_damaged = False

    def _load(self) -> None:
        tokens, before, was_team = self._store.read(), self._by_digest, len(self.owners) > 1
        self._by_digest = {
            token.sha256: before.get(token.sha256) or Owner(token, self._runtime, self._metrics)
            for token in tokens
            if token.sha256
        }
        for revoked in before.keys() - self._by_digest.keys():
            self._leaving.start(before[revoked].close())
        owners = self.owners
        for owner in owners:
            owner.share.divide_among(len(owners) if self._can_keep_apart else 1)
        if len(owners) > 1 and not was_team:
            self._warn_of_sharing()

    def _warn_of_sharing(self) -> None:
        settings = self._runtime.settings
        if settings.network == "on":
            _logger.warning("With the network on, code can reach ports that other owners open.")
        for folder in settings.allow_write:
            _logger.warning("Every owner can write to %s.", folder)
