"""An agent's whole round on a real application, through MCP tools alone and in the sandbox."""

import sys

import nbformat
import pytest
from support.blog import API_KEY, TEST_COUNT, copy_blog

USE_THE_MODELS = """\
from sqlmodel import Session, select
from blog.database import open_engine
from blog.models import Post, User
from blog.settings import Settings

with Session(open_engine(Settings().database_url)) as database:
    writer = User(name="Writer", email="writer@example.com")
    database.add(Post(title="First", author=writer, published=True))
    database.commit()
    print([(post.title, post.author.name) for post in database.exec(select(Post))])
"""
CALL_THE_API = """\
import os
from fastapi.testclient import TestClient
from blog.app import create_app

app = create_app()
api = TestClient(app, headers={"X-API-Key": os.environ["BLOG_API_KEY"]})
draft = api.post("/posts", json={"title": "Second", "author_id": 1}).json()
api.post(f"/posts/{draft['id']}/publish")
print(app.title, [post["title"] for post in api.get("/posts").json()])
print(app.state.queue.receive("post.published"))
"""

pytestmark = pytest.mark.slow


@pytest.mark.timeout(400)
async def test_the_blog_is_set_up_used_tested_mended_and_tidied(serve, project):
    copy_blog(project)
    async with serve(python=None) as client:

        async def call(tool, status="ok", **arguments):
            reply = await client.call(tool, wait=300, **arguments)
            assert reply.status == status, reply.text
            return reply.text

        async def edit(path, old, new):
            text = await call("files", action="read", path=path)
            assert old in text
            await call("files", action="write", path=path, content=text.replace(old, new))

        info = await call("project", action="info")
        assert "not installed: alembic, fastapi" in info
        assert "Sandbox: off" not in info
        await call("packages", action="sync")
        info = await call("project", action="info")
        assert f"(venv) at {project / '.venv'}" in info
        assert "not installed" not in info

        await call("script", module="alembic", args=["upgrade", "head"])
        assert "0002 (head)" in await call("script", module="alembic", args=["current"])
        prefix = await call("python", code="import sys; print(sys.prefix)")
        assert prefix.strip() == str(project / ".venv") != sys.prefix
        assert "[('First', 'Writer')]" in await call("python", code=USE_THE_MODELS)
        assert (await call("python", code=CALL_THE_API)).splitlines() == [
            "Café notes ['Second', 'First']",
            "{'id': 2, 'title': 'Second'}",
            '[recoil] Overwrote blog.db. To take back: session(action="revert", cell=3).',
        ]
        assert API_KEY not in await call("files", action="read", path=".env")

        assert (await call("project", action="test")).startswith(f"{TEST_COUNT} passed")
        await edit("src/blog/routes/users.py", "HTTP_409_CONFLICT", "HTTP_400_BAD_REQUEST")
        failure = await call("project", "error", action="test")
        assert failure.startswith(f"1 failed, {TEST_COUNT - 1} passed")
        assert "test_an_email_registers_once at tests/test_users.py:7" in failure
        assert "assert 400 == 409" in failure
        await edit("src/blog/routes/users.py", "HTTP_400_BAD_REQUEST", "HTTP_409_CONFLICT")
        assert (await call("project", action="test")).startswith(f"{TEST_COUNT} passed")

        path = "src/blog/database.py"
        tidy = await call("files", action="read", path=path)
        await edit(path, "from sqlalchemy", "import os\n\nfrom sqlalchemy")
        await edit(path, "engine = create_engine(url)", "engine=create_engine( url )")
        assert f"{path}:3:8: F401" in await call("project", "error", action="lint")
        await call("project", action="lint", fix=True)
        assert "1 file reformatted" in await call("project", action="format")
        assert await call("files", action="read", path=path) == tidy

        await call("session", action="export", path="notes/round.ipynb")
    notebook = nbformat.read(project / "notes/round.ipynb", as_version=4)
    assert notebook.cells[-1].source == CALL_THE_API
