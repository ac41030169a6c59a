"""Alembic runs this file, with the connection that `Database.migrate` gives it."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
