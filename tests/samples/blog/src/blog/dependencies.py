"""What the routes ask FastAPI for."""

import secrets
from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, Header, HTTPException, Request, status
from sqlmodel import Session

from blog.messaging import MessageQueue


def _session(request: Request) -> Iterator[Session]:
    with Session(request.app.state.engine, expire_on_commit=False) as session:
        yield session


def _queue(request: Request) -> MessageQueue:
    return request.app.state.queue


def _check_key(request: Request, x_api_key: Annotated[str, Header()] = "") -> None:
    expected = request.app.state.settings.api_key.get_secret_value()
    if not secrets.compare_digest(x_api_key.encode(), expected.encode()):
        raise HTTPException(status.HTTP_401_UNAUTHORIZED, "Send a valid X-API-Key header.")


Database = Annotated[Session, Depends(_session)]
Queue = Annotated[MessageQueue, Depends(_queue)]
NEEDS_KEY = [Depends(_check_key)]
