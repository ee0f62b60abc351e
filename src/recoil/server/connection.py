"""One MCP client on any transport: its open calls, and the questions to its user."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from recoil.base.requesters import Requester, current_requester
from recoil.base.tasks import TaskScope
from recoil.server import answers, protocol
from recoil.server.dispatch import Dispatcher
from recoil.server.protocol import Conversation, Message, ProtocolError, Revision
from recoil.server.tool import current_ask

# How long the user has to answer a question. The call's reply waits meanwhile.
ASK_SECONDS = 120
# Some clients offer forms and never show them. After so many timeouts in a row, asking stops.
_MAX_IGNORED_QUESTIONS = 2
_MAX_OPEN_QUESTIONS = 64

# Delivers a message to the client.
Send = Callable[[Message], None]


@dataclass(eq=False)
class _OpenCall:
    """A `tools/call` or `prompts/get` that has not been answered."""

    # None while no request waits for the reply.
    id: object
    revision: Revision
    send: Send
    task: asyncio.Task[None] = field(init=False)


class Connection:
    """Takes a client's messages from a transport, and carries them out with `dispatcher`.

    `state` continues a conversation that the front began. Without `may_ask`, the user is never
    asked a question.
    """

    def __init__(
        self, dispatcher: Dispatcher, state: Message | None = None, *, may_ask: bool = True
    ) -> None:
        self._dispatcher = dispatcher
        self._may_ask = may_ask
        self._listing = answers.listing(dispatcher)
        self._conversation = Conversation(self._listing, state)
        self._requester = Requester()
        self._tasks = TaskScope()
        self._calls: set[_OpenCall] = set()
        self._questions: dict[str, tuple[_OpenCall, asyncio.Future[object]]] = {}
        self._ignored_questions = 0

    @property
    def is_initialized(self) -> bool:
        return "version" in self._conversation.state

    @property
    def has_open_calls(self) -> bool:
        return bool(self._calls)

    def receive(self, message: Message, send: Send) -> asyncio.Task[None] | None:
        """Handle one message. Its reply, and any progress before that, go to `send`.

        Returns the task of a call that is answered later. Cancelling the task cancels the call.
        """
        if message.get("method") is None:
            self._take_answer(message.get("id"), message.get("result"))
        elif "id" in message:
            return self._receive_request(message, send)
        elif message["method"] == "notifications/cancelled":
            wanted = str(message["params"].get("requestId", ""))
            for call in [call for call in self._calls if str(call.id) == wanted]:
                call.id = None
                call.task.cancel()
        return None

    def close(self, *, keep_cells: bool = False) -> None:
        """Cancel the open calls. With `keep_cells`, the cells that they wait for go on."""
        self._requester.has_left = keep_cells
        self._tasks.cancel()
        closed = ProtocolError(protocol.CONNECTION_CLOSED, "Connection closed")
        for call in self._calls:
            self._answer(call, closed)

    def _receive_request(self, request: Message, send: Send) -> asyncio.Task[None] | None:
        if request["method"].endswith("/list"):  # Some descriptions follow the settings.
            self._listing.update(answers.listing(self._dispatcher))
        if reply := self._conversation.answer(request):
            send(reply)
            return None
        revision = self._conversation.revision_of(request)
        if revision.asks_in_result and request["params"].get("requestState"):
            return self._resume(request, send)
        call = _OpenCall(request["id"], revision, send)
        call.task = self._tasks.start(
            self._carry_out(call, request), lambda _: self._calls.discard(call)
        )
        self._calls.add(call)
        return call.task

    async def _carry_out(self, call: _OpenCall, request: Message) -> None:
        current_requester.set(self._requester)
        if self._can_ask(call.revision, request["params"]):
            current_ask.set(partial(self._ask, call))
        try:
            self._answer(call, await answers.carry_out(self._dispatcher, request, call.send))
        except ProtocolError as error:
            self._answer(call, error)

    def _answer(self, call: _OpenCall, outcome: Message | ProtocolError) -> None:
        """Reply to the request that waits for `call`, if there is one."""
        id, call.id = call.id, None
        if id is None:
            return
        if isinstance(outcome, ProtocolError):
            call.send(outcome.reply(id))
        else:
            call.send(protocol.reply(call.revision, id, outcome))

    def _can_ask(self, revision: Revision, params: Message) -> bool:
        return (
            self._may_ask
            and self._ignored_questions < _MAX_IGNORED_QUESTIONS
            and len(self._questions) < _MAX_OPEN_QUESTIONS
            and self._conversation.can_ask(revision, params)
        )

    async def _ask(self, call: _OpenCall, text: str, choices: Mapping[str, str]) -> str | None:
        """Show the user a form. It has no default, since some clients accept it unseen."""
        choice = {"type": "string", "enum": list(choices), "enumNames": list(choices.values())}
        form = {"type": "object", "properties": {"choice": choice}, "required": ["choice"]}
        params = {"mode": "form", "message": text, "requestedSchema": form}
        question = {"method": "elicitation/create", "params": params}
        key, answer = secrets.token_urlsafe(16), asyncio.get_running_loop().create_future()
        self._questions[key] = call, answer
        if call.revision.asks_in_result:
            asking = {"inputRequests": {"choice": question}, "requestState": key}
            self._answer(call, {**asking, "resultType": "input_required"})
        else:
            call.send({"jsonrpc": "2.0", "id": key, **question})
        try:
            await asyncio.wait([answer], timeout=ASK_SECONDS)
        finally:
            self._questions.pop(key, None)
            if not (answer.done() or call.revision.asks_in_result):
                call.send(protocol.notification("notifications/cancelled", {"requestId": key}))
        if not answer.done():
            self._ignored_questions += 1
            raise TimeoutError
        self._ignored_questions = 0
        match answer.result():
            case {"action": "accept", "content": {"choice": str(chosen)}} if chosen in choices:
                return chosen
        return None

    def _take_answer(self, key: object, answer: object) -> _OpenCall | None:
        call, waiting = self._questions.pop(str(key), (None, None))
        if waiting and not waiting.done():
            waiting.set_result(answer)
        return call

    def _resume(self, request: Message, send: Send) -> asyncio.Task[None] | None:
        """Give a repeated request's answer to the call that asked, instead of running it again."""
        given = request["params"].get("inputResponses")
        answer = given.get("choice") if isinstance(given, dict) else None
        if call := self._take_answer(request["params"]["requestState"], answer):
            call.id, call.send = request["id"], send
            return call.task
        cause = "This question is no longer open. The call that led to it was not run again."
        send(ProtocolError(protocol.INVALID_PARAMS, cause).reply(request["id"]))
        return None
