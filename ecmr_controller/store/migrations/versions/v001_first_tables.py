"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "tokens",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("digest", sa.String, nullable=False, unique=True),
        sa.Column("role", sa.String, nullable=False),
        sa.Column("expires_at", sa.Double),
        sa.Column("watches", sa.String),
    )
    op.create_table(
        "sites",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.create_table(
        "links",
        sa.Column("source", sa.String, primary_key=True),
        sa.Column("target", sa.String, primary_key=True),
        sa.Column("rate", sa.Double, nullable=False),
        sa.Column("method", sa.String, nullable=False),
        sa.Column("measured_at", sa.Double, nullable=False),
        sa.Column("probe_bytes", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("submitter", sa.String, nullable=False),
        sa.Column("idempotency_key", sa.String),
        sa.Column("is_final", sa.Boolean, nullable=False, index=True),
        sa.Column("submitted_at", sa.Double, nullable=False, index=True),
        sa.Column("document", sa.Text, nullable=False),
        sa.UniqueConstraint("submitter", "idempotency_key"),
    )
    op.create_table(
        "steps",
        sa.Column("job_id", sa.String, sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.create_table(
        "datasets",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("job_id", sa.String, nullable=False),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("at", sa.Double, nullable=False, index=True),
        sa.Column("actor", sa.String, nullable=False),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("subject", sa.String, nullable=False),
        sa.Column("job", sa.String, index=True),
        sa.Column("detail", sa.Text, nullable=False),
    )
    op.create_table(
        "lessons",
        sa.Column("signature", sa.String, primary_key=True),
        sa.Column("document", sa.Text, nullable=False),
    )
