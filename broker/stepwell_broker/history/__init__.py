"""Finished runs in SQL. SQLAlchemy is slow to import, so only `sql` does, and only on demand."""
