"""An in-memory stand-in for a message broker."""

from collections import defaultdict, deque
from typing import Any

Message = dict[str, Any]


class MessageQueue:
    """Each message goes to one consumer, in the order of its topic."""

    def __init__(self) -> None:
        self._topics: defaultdict[str, deque[Message]] = defaultdict(deque)

    def send(self, topic: str, message: Message) -> None:
        self._topics[topic].append(message)

    def receive(self, topic: str) -> Message | None:
        try:
            return self._topics[topic].popleft()
        except IndexError:
            return None
