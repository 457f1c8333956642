"""Runs, their clients, their rounds, the evidence for each client and round, and sweeps."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _columns(kind: type, names: str, *, nullable: bool = False) -> list[sa.Column]:
    return [sa.Column(name, kind(), nullable=nullable) for name in names.split()]


def _key(names: str) -> list[sa.Column]:
    run = sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)
    return [run, *(sa.Column(name, sa.Integer, primary_key=True) for name in names.split())]


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer, primary_key=True),
        *_columns(sa.Text, "name notes status fingerprint"),
        *_columns(sa.Boolean, "is_control in_sweep stop_requested"),
        *_columns(sa.Integer, "rounds_total rounds_done threads attempt"),
        *_columns(sa.Float, "seconds created_at"),
        *_columns(sa.JSON, "final controls notices versions experiment about"),
        *_columns(sa.Text, "owner scheduler model_sha256 error error_details", nullable=True),
        sqlite_autoincrement=True,
    )
    op.create_index("runs_by_status", "runs", ["status"])
    op.create_index("runs_by_fingerprint", "runs", ["fingerprint"])
    op.create_table(
        "clients",
        *_key("client"),
        *_columns(sa.Text, "name role"),
        *_columns(sa.Integer, "attack", nullable=True),
        *_columns(sa.Integer, "samples"),
        *_columns(sa.JSON, "class_counts"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rounds",
        *_key("round"),
        *_columns(sa.Float, "accuracy loss attack_success optimality_gap message_variance", nullable=True),
        *_columns(sa.Float, "balanced_accuracy auc tpr fpr pooled_tpr pooled_fpr attacker_weight", nullable=True),
        *_columns(sa.Float, "seconds"),
        *_columns(sa.JSON, "success_by_attack evidence"),
        *_columns(sa.JSON, "confusion sites", nullable=True),
    )
    op.create_table(
        "client_rounds",
        *_key("round client"),
        *_columns(sa.Boolean, "attacking", nullable=True),
        *_columns(sa.Boolean, "selected"),
        *_columns(sa.Float, "weight clip_factor update_norm score map_x map_y", nullable=True),
        *_columns(sa.Integer, "cluster_label", nullable=True),
        *_columns(sa.Text, "reason"),
        *_columns(sa.Text, "verdict", nullable=True),
        *_columns(sa.JSON, "details", nullable=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "sweeps",
        sa.Column("id", sa.Integer, primary_key=True),
        *_columns(sa.Text, "name"),
        *_columns(sa.JSON, "definition"),
        *_columns(sa.Integer, "reused"),
        *_columns(sa.Float, "created_at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "sweep_cells",
        sa.Column("sweep_id", sa.Integer, sa.ForeignKey("sweeps.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("cell", sa.Integer, primary_key=True),
        *_columns(sa.Text, "defense scenario curve"),
        *_columns(sa.Integer, "seed"),
        *_columns(sa.Float, "attacker_share", nullable=True),
        *_columns(sa.Integer, "run_id", nullable=True),
        *_columns(sa.JSON, "controls"),
        *_columns(sa.Text, "problem", nullable=True),
    )
