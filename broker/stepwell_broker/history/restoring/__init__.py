"""Putting a moved tree back in Redis, so that no step ever needs the database."""
