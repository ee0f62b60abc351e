"""The connection to SQLite."""

from sqlalchemy import Engine, event
from sqlmodel import create_engine


def open_engine(url: str) -> Engine:
    engine = create_engine(url)
    # SQLite checks foreign keys only on connections that ask for it.
    event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA foreign_keys = ON"))
    return engine
