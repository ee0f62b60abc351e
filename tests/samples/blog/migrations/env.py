"""Runs the migrations against the database that the settings name."""

from alembic import context

from blog.database import open_engine
from blog.models import SQLModel
from blog.settings import Settings

engine = context.config.attributes.get("engine") or open_engine(Settings().database_url)
with engine.connect() as connection:
    # SQLite alters a table by copying it, which is what batch mode does.
    context.configure(connection, target_metadata=SQLModel.metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()
