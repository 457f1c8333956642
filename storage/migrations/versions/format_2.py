"""What studies need to go on by themselves."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("sweeps", sa.Column("stopped", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("sweeps", sa.Column("progress", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("sweep_cells", sa.Column("about", sa.JSON, nullable=False, server_default="{}"))
