"""What studies need to go on by themselves, who wants a run, checksums of models, and further metrics."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("sweeps", sa.Column("stopped", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("sweeps", sa.Column("progress", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("sweep_cells", sa.Column("about", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("runs", sa.Column("user_wants", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("runs", sa.Column("model_file_sha256", sa.Text))
    op.add_column("rounds", sa.Column("gradients", sa.Float))
    op.add_column("rounds", sa.Column("logged", sa.JSON(none_as_null=True)))
    op.execute("UPDATE runs SET user_wants = NOT (is_control OR in_sweep OR stop_requested OR status = 'stopped')")
    op.execute(
        """UPDATE sweeps SET stopped = (
            SELECT total(status = 'stopped') > 0 AND total(status IN ('queued', 'running') AND NOT stop_requested) = 0
            FROM sweep_cells JOIN runs ON runs.id = run_id WHERE sweep_id = sweeps.id
        )"""
    )
