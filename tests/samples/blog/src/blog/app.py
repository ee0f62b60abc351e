"""Assembling the application."""

from fastapi import FastAPI

from blog.database import open_engine
from blog.messaging import MessageQueue
from blog.routes import posts, users
from blog.settings import Settings


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings()
    app = FastAPI(title=settings.title)
    app.state.settings = settings
    app.state.engine = open_engine(settings.database_url)
    app.state.queue = MessageQueue()
    app.include_router(users.router)
    app.include_router(posts.router)
    return app
