"""The integration for SQLAlchemy."""

from nbdag.integrations.sqlalchemy import connections, models, rows  # noqa: F401
