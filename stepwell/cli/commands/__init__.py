"""The commands that act on runs and their records, through a client."""
