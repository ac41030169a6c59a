"""Stored files: their bytes, and the runs and sessions that own them."""
