"""One client on a two-way stream: its open calls, their cancellation, and questions to its user."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from recoil.base.callers import Caller, current_caller
from recoil.server import answers, protocol
from recoil.server.dispatch import Dispatcher
from recoil.server.protocol import Conversation, Message, ProtocolError
from recoil.server.tool import current_ask

# The call's reply waits behind the question, and some clients never show it.
ASK_SECONDS = 120
_MAX_QUESTIONS = 64


@dataclass(eq=False)
class _OpenCall:
    # None while no request waits for the reply.
    id: object
    task: asyncio.Task[None] = field(init=False)


class Connection:
    def __init__(
        self, dispatcher: Dispatcher, send: Callable[[Message], None], state: Message | None = None
    ) -> None:
        self._dispatcher = dispatcher
        self._send = send
        self._listing = answers.listing(dispatcher)
        self._conversation = Conversation(self._listing, state)
        self._caller = Caller()
        self._calls: set[_OpenCall] = set()
        self._questions: dict[str, tuple[_OpenCall, asyncio.Future[object]]] = {}

    def receive(self, message: Message) -> None:
        if message.get("method") is None:
            self._take_answer(message.get("id"), message.get("result"))
        elif "id" in message:
            if message["method"].endswith("/list"):  # Some descriptions follow the settings.
                self._listing.update(answers.listing(self._dispatcher))
            if reply := self._conversation.answer(message):
                self._send(reply)
            elif self._conversation.is_modern and message["params"].get("requestState"):
                self._resume(message)
            else:
                call = _OpenCall(message["id"])
                call.task = asyncio.create_task(self._carry_out(call, message))
                self._calls.add(call)
        elif message["method"] == "notifications/cancelled":
            wanted = str(message["params"].get("requestId", ""))
            for call in [call for call in self._calls if str(call.id) == wanted]:
                self._calls.discard(call)
                call.task.cancel()

    def close(self, *, keep_cells: bool = False) -> None:
        """Cancel the open calls. With `keep_cells`, the cells that they wait for go on."""
        self._caller.has_left = keep_cells
        for call in self._calls:
            call.task.cancel()
            if call.id is not None:
                closed = ProtocolError(protocol.CONNECTION_CLOSED, "Connection closed")
                self._send(closed.reply(call.id))
        self._calls.clear()

    async def _carry_out(self, call: _OpenCall, request: Message) -> None:
        current_caller.set(self._caller)
        if self._conversation.can_ask(request["params"]):
            current_ask.set(partial(self._ask, call))
        try:
            result = await answers.carry_out(self._dispatcher, request, self._send)
            reply = self._conversation.reply(call.id, result)
        except ProtocolError as error:
            reply = error.reply(call.id)
        if call in self._calls and call.id is not None:
            self._send(reply)
        self._calls.discard(call)

    async def _ask(self, call: _OpenCall, text: str, choices: Mapping[str, str]) -> str | None:
        """The form has no default, since some clients accept it without showing it."""
        if len(self._questions) >= _MAX_QUESTIONS:
            return None
        choice = {"type": "string", "enum": list(choices), "enumNames": list(choices.values())}
        form = {"type": "object", "properties": {"choice": choice}, "required": ["choice"]}
        params = {"mode": "form", "message": text, "requestedSchema": form}
        question = {"method": "elicitation/create", "params": params}
        key, answer = secrets.token_urlsafe(16), asyncio.get_running_loop().create_future()
        self._questions[key] = call, answer
        try:
            if self._conversation.is_modern:
                # The client repeats the request with the answer, and the call goes on from here.
                asking = {"inputRequests": {"choice": question}, "requestState": key}
                asking["resultType"] = "input_required"
                self._send(self._conversation.reply(call.id, asking))
                call.id = None
                await answer
            else:
                self._send({"jsonrpc": "2.0", "id": key, **question})
                await asyncio.wait([answer], timeout=ASK_SECONDS)
        finally:
            self._questions.pop(key, None)
            if not answer.done():
                self._send(protocol.notification("notifications/cancelled", {"requestId": key}))
        match answer.result() if answer.done() else None:
            case {"action": "accept", "content": {"choice": str(chosen)}} if chosen in choices:
                return chosen
        return None

    def _take_answer(self, key: object, answer: object) -> _OpenCall | None:
        call, waiting = self._questions.pop(str(key), (None, None))
        if waiting and not waiting.done():
            waiting.set_result(answer)
        return call

    def _resume(self, request: Message) -> None:
        given = request["params"].get("inputResponses")
        answer = given.get("choice") if isinstance(given, dict) else None
        if call := self._take_answer(request["params"]["requestState"], answer):
            call.id = request["id"]
        else:
            cause = "This question is no longer open. The call that led to it was not run again."
            self._send(ProtocolError(protocol.INVALID_PARAMS, cause).reply(request["id"]))
