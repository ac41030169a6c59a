"""The database: its connections, its tables, and the queries for runs that have moved."""
