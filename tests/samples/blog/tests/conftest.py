import pytest
from alembic import command
from alembic.config import Config
from fastapi.testclient import TestClient

from blog.app import create_app
from blog.settings import Settings


@pytest.fixture
def app(tmp_path):
    app = create_app(Settings(database_url=f"sqlite:///{tmp_path / 'test.db'}", api_key="test"))
    yield app
    app.state.engine.dispose()


@pytest.fixture
def migrations(app, pytestconfig):
    config = Config(pytestconfig.rootpath / "alembic.ini", attributes={"engine": app.state.engine})
    command.upgrade(config, "head")
    return config


@pytest.fixture
def client(app, migrations):
    with TestClient(app, headers={"X-API-Key": "test"}) as client:
        yield client


@pytest.fixture
def author(client):
    return client.post("/users", json={"name": "Writer", "email": "writer@example.com"}).json()
