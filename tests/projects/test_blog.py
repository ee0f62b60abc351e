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
USE_THE_BLOG = """\
import os
from alembic.config import main
from fastapi.testclient import TestClient
from blog.app import create_app

main(["-q", "upgrade", "head"])
api = TestClient(create_app(), headers={"X-API-Key": os.environ["BLOG_API_KEY"]})
user = api.post("/users", json={"name": "Writer", "email": "writer@example.com"}).json()
draft = api.post("/posts", json={"title": "First", "author_id": user["id"]}).json()
api.post(f"/posts/{draft['id']}/publish");
"""

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def shared_caches(home, tmp_path_factory, monkeypatch):
    """The second sync then neither downloads nor compiles."""
    monkeypatch.setenv("RECOIL_HOME", str(tmp_path_factory.getbasetemp() / "blog caches"))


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


@pytest.fixture
async def server(serve, shared_caches):
    async with serve("--toolset", "py3repl", python=None) as opened:
        yield opened


@pytest.mark.timeout(400)
async def test_the_blog_is_operated_with_py3repls_tools(server, project):
    blog = copy_blog(project / "blog")

    async def call(tool, status="ok", **arguments):
        reply = await server.call(tool, project=str(blog), wait=300, **arguments)
        assert reply.status == status, reply.text
        return reply.text

    await call("packages", action="sync")
    created = await server.call("session_create", session_name="blog", working_directory=str(blog))
    session_id = created.raw.content[0].text

    async def printed(code):
        reply = await server.call("python_execute", session_id=session_id, code=code)
        assert reply.status == "ok", reply.text
        return reply.raw.content[0].text

    prefix = await printed("import sys; print(sys.prefix)")
    assert prefix == str(blog / ".venv") != sys.prefix
    await printed(USE_THE_BLOG)
    titles = "print(api.app.title, [post['title'] for post in api.get('/posts').json()])"
    assert await printed(titles) == "Café notes ['First']"
    assert "draft" in await server.do("variables", session=session_id)
    assert API_KEY not in await printed("print(os.environ['BLOG_API_KEY'])")

    path = "blog/src/blog/routes/users.py"
    source = await call("files", action="read", path=path)
    broken = source.replace("409_CONFLICT", "400_BAD_REQUEST") + "import os\n"
    await call("files", action="write", path=path, content=broken)
    failure = await call("project", "error", action="test")
    assert failure.startswith(f"1 failed, {TEST_COUNT - 1} passed")
    assert "F401" in await call("project", "error", action="lint")
    await call("files", action="write", path=path, content=source)
    assert (await call("project", action="test")).startswith(f"{TEST_COUNT} passed")
    await call("project", action="format", fix=False)
    await server.do("close", session=session_id)
