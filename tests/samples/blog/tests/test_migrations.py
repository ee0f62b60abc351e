from alembic import command
from sqlalchemy import inspect


def test_migrations_match_the_models(migrations):
    command.check(migrations)  # Raises on any difference.


def test_migrations_can_be_undone(app, migrations):
    command.downgrade(migrations, "base")
    assert inspect(app.state.engine).get_table_names() == ["alembic_version"]
