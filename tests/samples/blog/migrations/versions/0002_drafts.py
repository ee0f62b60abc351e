"""Let a post be a draft."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # Every post was public until now.
    published = sa.Column("published", sa.Boolean, nullable=False, server_default=sa.true())
    op.add_column("posts", published)


def downgrade() -> None:
    with op.batch_alter_table("posts") as posts:
        posts.drop_column("published")
